"""How the axes of a kernel lie on those of an image."""

from collections.abc import Sequence

import numpy as np

from ..core import arrays, checks
from ..core.arrays import Array, Shape
from ..core.patches import CHANNELS, spatial_axes
from .batch import Index

_MAX_WRAPPED_MOMENT_RATIO = 0.3  # A thin ring that touches the array's borders has 0.45.


class KernelAxes:
    """The convolved axes of a kernel, and those that hold one kernel for each item of a batch.

    A kernel with more axes than ``axes`` has the layout of the image, or one last axis for the
    image's last axis. Such an axis has the image's size, or size 1.

    Attributes
    ----------
    axes : tuple of int
        The axes of the image that are convolved.
    along : tuple of int
        The axes of the kernel that belong to them.
    across : dict
        For each other axis of the kernel, the axis of the image.
    """

    def __init__(
        self, name: str, kernel_shape: Shape, shape: Shape, axes: int | Sequence[int] | None
    ) -> None:
        ndim = len(kernel_shape)
        count = ndim if axes is None else min(np.size(axes), ndim)
        self.axes = checks.axes(axes, count, shape, name)
        covered = sorted({*self.axes, len(shape) - 1} if count < ndim else self.axes)
        if ndim == len(shape):
            covered = list(range(ndim))
        self.along = tuple(i for i, axis in enumerate(covered) if axis in self.axes)
        self.across = {i: axis for i, axis in enumerate(covered) if axis not in self.axes}
        if not count or len(covered) != ndim:
            raise ValueError(
                f"axes must be {ndim} distinct axes, one per axis of {name}, or leave out those "
                f"that hold one {name} for each item of {shape}, got {axes}"
            )
        for i, axis in self.across.items():
            if kernel_shape[i] not in (1, shape[axis]):
                raise ValueError(
                    f"{name} must have size {shape[axis]} or 1 on its axis {i}, one for each "
                    f"colour or item of {shape}, got {kernel_shape}; to convolve along axis {axis} "
                    "of the image too, name it in axes="
                )

    def batch_first(self, kernel: Array) -> Array:
        """Return a view that broadcasts against an image whose batch axes come first."""
        return arrays.namespace(kernel).permute_dims(kernel, (*self.across, *self.along))

    def item(self, kernel: np.ndarray, index: Index) -> np.ndarray:
        """Return the kernel of the item ``image[index]``."""
        parts: list[int | slice] = [slice(None)] * kernel.ndim
        for i, axis in self.across.items():
            if isinstance(position := index[axis], int):
                parts[i] = position % kernel.shape[i]
        return kernel[tuple(parts)]


def psf_axes(psf_shape: Shape, shape: Shape, axes: int | Sequence[int] | None) -> KernelAxes:
    """Lay a PSF on an image such that, by default, it never blurs across a last axis of colours."""
    if axes is None:
        *others, last = axes = spatial_axes(shape, len(psf_shape), None, "psf")
        sides = [shape[axis] for axis in others]
        colours = last == len(shape) - 1 and 1 < shape[-1] <= CHANNELS < min(sides, default=0)
        # An array of two axes may also be a narrow grey image.
        if colours and (len(others) > 1 or psf_shape[-1] == shape[-1]):
            axes = others
    return KernelAxes("psf", psf_shape, shape, axes)


def check_psf_origin(psf: np.ndarray, axes: Shape) -> None:
    """Refuse a PSF that is far more compact around index 0, with wrap-around, than in its array."""
    power, wrapped_moment, central_moment = (np.abs(psf) - np.abs(psf).min()) ** 2.0, 0.0, 0.0
    for axis in axes:
        positions = np.arange(size := psf.shape[axis])
        profile = np.moveaxis(power, axis, 0).reshape(size, -1).sum(axis=1, dtype=float)
        centroid = profile @ positions / (profile.sum() or 1.0)
        wrapped_moment += profile @ np.minimum(positions, size - positions) ** 2
        central_moment += profile @ (positions - centroid) ** 2
    if wrapped_moment < _MAX_WRAPPED_MOMENT_RATIO * central_moment:
        raise ValueError(
            "psf must have its centre at size // 2, but it seems to be in FFT order, with its "
            f"peak in the corners; pass np.fft.fftshift(psf, axes={axes}). If the corners are "
            "intended, pad psf with zeros to twice its size"
        )
