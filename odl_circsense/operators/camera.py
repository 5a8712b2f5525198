"""What a camera measures: a convolution without wrap-around, on a sensor with binned pixels."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..core import arrays, checks, spaces
from ..core.arrays import Array, Shape
from ..core.spaces import Space
from .batch import Index
from .convolution import Convolution
from .kernel_axes import psf_axes
from .parameter import read_parameter


class ConvolutionOperator(Convolution):
    """Convolve with a point spread function, crop to a sensor and bin its pixels.

    The scene is dark outside ``space``, and the data are an image with the same axes. By default
    they equal ``scipy.signal.fftconvolve(x, psf, "same")``.

    Before binning, ``y[i] = sum_j psf[start + i - j] x[j]`` on each axis, with
    ``start = (n + p - 1 - m) // 2`` for ``n`` pixels, ``p`` taps and a sensor of ``m``: the middle
    of the full convolution. The adjoint shares each datum among the pixels of its bin, takes
    ``x[j] = sum_i conj(psf[start + i - j]) y[i]`` and divides by the weights of the space.

    Parameters
    ----------
    space : ODL tensor space
        The scene, with any weighting. To let light reach the sensor from beyond its edges, enlarge
        the space by the same number of pixels on both sides and give ``sensor_shape``.
    psf : array
        Of any size, also larger than the scene. It is not normalised. With a last axis of colours,
        as in ``(7, 7, 3)``, each colour has its own. It may be a tensor that requires gradients.
    sensor_shape : int or sequence of int, optional
        The sensor's size on ``axes`` in pixels of the scene, before binning; by default the
        space's. SciPy's modes "valid" and "full" are ``n - p + 1`` and ``n + p - 1``.
    binning : int or sequence of int
        Each datum is the mean of this many pixels on each of ``axes``. It divides ``sensor_shape``.
    axes : int or sequence of int, optional
        The axes that are convolved; by default the last ones, except for a last axis of up to four
        colours. The others are a batch. A PSF that is laid out like the space, with more axes than
        these, holds one for each item.

    Examples
    --------
    >>> import odl
    >>> ConvolutionOperator(odl.rn(4), [1, 2, 3])([1, 0, 0, 0]).asarray().tolist()
    [2.0, 3.0, 0.0, 0.0]
    >>> scene = odl.rn((72, 104, 3))
    >>> ConvolutionOperator(scene, np.ones((9, 9)), sensor_shape=(64, 96), binning=2).range.shape
    (32, 48, 3)
    """

    def __init__(
        self,
        space: Space,
        psf: Any,
        *,
        sensor_shape: int | Sequence[int] | None = None,
        binning: int | Sequence[int] = 1,
        axes: int | Sequence[int] | None = None,
    ) -> None:
        shape = tuple(spaces.checked("space", space).shape)
        parameter = read_parameter("psf", psf)
        axes = psf_axes(parameter.shape, shape, axes).axes
        self._sensor_shape = _sensor_sides(sensor_shape, shape, axes)
        self._binning = checks.sizes("binning", binning, len(axes))
        if np.mod(self._sensor_shape, self._binning).any():
            raise ValueError(
                f"binning must divide sensor_shape, which is {self._sensor_shape}, got {binning}"
            )
        super().__init__(space, parameter, axes=axes)

    @property
    def psf(self) -> np.ndarray:
        """The point spread function, read-only."""
        return self.kernel

    @property
    def sensor_shape(self) -> Shape:
        """The size of the sensor on each of `axes`, before binning."""
        return self._sensor_shape

    @property
    def binning(self) -> Shape:
        """The pixels in a bin, on each of `axes`."""
        return self._binning

    def _get_output_shapes(self) -> tuple[Shape, Shape]:
        bins = tuple(m // b for m, b in zip(self.sensor_shape, self.binning, strict=True))
        return self.sensor_shape, bins

    def _like(self, space: Space, index: Index, mask: Any, axes: Shape) -> Self:
        psf = self._layout.item(self.psf, index)
        return type(self)(
            space, psf, sensor_shape=self.sensor_shape, binning=self.binning, axes=axes
        )

    def _binned(self, full: Array) -> Array:
        # Sums of strided slices are several times faster than a mean over short axes.
        for axis, size in enumerate(self.binning, -len(self.axes)):
            first, *others = (full[part] for part in _phases(axis, size))
            full = sum(others, first)
        return full / math.prod(self.binning) if max(self.binning) > 1 else full

    def select(self, full: Array) -> Array:
        """Turn the image on the sensor, batch axes first, into data."""
        return self.batch_back(self._binned(full))

    def select_transpose(self, data: Array) -> Array:
        """Share each datum among the pixels of its bin, batch axes first."""
        full = self.batch_first(data)
        if max(self.binning) == 1:
            return full
        full = full / math.prod(self.binning)
        for axis, size in enumerate(self.binning[::-1], 1):
            full = arrays.namespace(full).repeat(full, size, axis=-axis)
        return full

    def block_matrix(self) -> np.ndarray:
        columns = super().block_matrix().T.reshape(-1, *self.sensor_shape)
        return self._binned(columns).reshape(len(columns), -1).T

    def _selection_norm(self) -> float:
        return 1 / math.sqrt(math.prod(self.binning))


def _phases(axis: int, size: int) -> list[tuple[Any, ...]]:
    """Index every ``size``-th entry of a negative axis, once from each start."""
    return [(..., slice(i, None, size), *[slice(None)] * (-1 - axis)) for i in range(size)]


def _sensor_sides(sensor_shape: Any, shape: Shape, axes: Shape) -> Shape:
    """Return the sensor's size on ``axes``; the shape of a frame may also list its colours."""
    if sensor_shape is None:
        return tuple(shape[axis] for axis in axes)
    if np.ndim(sensor_shape) == 1 and len(axes) < len(sensor_shape) == len(shape):
        whole = checks.sizes("sensor_shape", sensor_shape)
        if all(whole[axis] == n for axis, n in enumerate(shape) if axis not in axes):
            return tuple(whole[axis] for axis in axes)
    return checks.sizes("sensor_shape", sensor_shape, len(axes))
