"""Cartesian MR encoding."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..core import arrays, checks, fft, spaces
from ..core.arrays import Array, Constant, Shape
from ..core.spaces import Space
from .base import differentiable
from .batch import mask_argument
from .encoding import Encoding
from .frames import check_volume


class MaskedFourierTransform(Encoding):
    """Sample the centred, unitary DFT of an image, through receive coils if there are any.

    Forward, ``fftshift(fftn(ifftshift(coil_maps * x), norm="ortho"))[..., mask]`` on ``axes``. The
    adjoint fills the rest of k-space with zeros, transforms back, sums over the conjugate coil
    maps, takes the real part on a real space and divides by the weights of the space.

    On a space of shape ``(t, h, w)``:

    - A mask ``(h, w)`` serves every frame. The frames are a batch; data ``(n_coils, t, count)``.
    - A mask ``(t, h, w)`` with ``axes=(1, 2)`` is one mask for each frame or slice. Nothing is
      transformed along ``t``, and the frames are one problem; data ``(n_coils, count)``.
    - A mask ``(t, h, w)`` with ``axes=(0, 1, 2)`` samples the 3D transform of a volume.

    Without ``axes``, a mask of three or more axes is that of a volume. Unless it is denser at the
    centre of every axis, the call warns, or is refused if the mask looks like a stack of frames.

    Parameters
    ----------
    space : ODL tensor space
        The image space, real or complex, with any weighting.
    mask : array
        The sampled points of centred k-space: a boolean or 0/1 array, or a list of flat indices
        whose order is kept. An array with more axes than ``axes`` lies on the last axes of the
        space. The axes that the mask leaves out are a batch.
    coil_maps : array, optional
        Sensitivities, of shape ``(n_coils, *space.shape)``, or without the axes of the batch or of
        the frames. The data then have the shape ``(n_coils, *batch, count)``.
    axes : int or sequence of int, optional
        The axes that are transformed; by default the last ones, one for each axis of the mask.

    Examples
    --------
    >>> import odl
    >>> mask = np.zeros((4, 4), bool)
    >>> mask[2, 2] = True  # the centre of k-space
    >>> MaskedFourierTransform(odl.rn((4, 4)), mask)(np.ones((4, 4))).asarray().tolist()
    [(4+0j)]
    >>> cine = MaskedFourierTransform(odl.rn((2, 4, 4)), [mask, ~mask], axes=(1, 2))
    >>> cine.range.shape, cine.frame_axes
    ((16,), (0,))
    """

    def __init__(
        self,
        space: Space,
        mask: Any,
        coil_maps: Any = None,
        *,
        axes: int | Sequence[int] | None = None,
    ) -> None:
        shape = tuple(spaces.checked("space", space).shape)
        ndim = _mask_ndim(mask, shape)
        count = (ndim or len(shape)) if axes is None else np.size(axes)
        along = covered = checks.axes(axes, count, shape, "mask")
        if ndim > count:
            covered = checks.axes(None, ndim, shape, "mask")
            if not set(along) <= set(covered):
                raise ValueError(
                    f"axes must be among {covered}, the last axes of the space, on which a mask "
                    f"for each frame lies, got {axes}; or give the mask the shape {shape}"
                )
        self._mask_shape = tuple(shape[axis] for axis in covered)
        self._indices = arrays.frozen(checks.mask_indices(mask, self._mask_shape))
        frame_axes = tuple(axis for axis in covered if axis not in along)
        if axes is None:
            check_volume(self.mask, along)
        super().__init__(space, coil_maps, self._indices.shape, along, frame_axes)

        # Both shifts are folded into the sampled places and one phase for each sample.
        centred = dict(zip(covered, np.unravel_index(self._indices, self._mask_shape), strict=True))
        self.frames = [centred[axis] for axis in frame_axes]
        self.frequencies = [centred[axis] - shape[axis] // 2 for axis in along]
        self._grid = tuple(shape[axis] for axis in self._inner_axes)
        self._places = Constant(self._places_of(self.frequencies))
        turns = sum(
            k * (n // 2) % n / n for k, n in zip(self.frequencies, self.extent, strict=True)
        )
        phases = np.exp(2j * np.pi * turns)
        if all(n % 2 == 0 for n in self.extent):
            phases = phases.real.round()
        root = math.sqrt(math.prod(self.extent))
        self._phases, self._back_phases = Constant(phases / root), Constant(phases.conj() * root)

    def _places_of(self, frequencies: list[np.ndarray]) -> np.ndarray:
        return np.ravel_multi_index([*self.frames, *frequencies], self._grid, mode="wrap")

    @property
    def mask(self) -> np.ndarray:
        """The sampled points of centred k-space, as a boolean array."""
        mask = np.zeros(self._mask_shape, bool)
        mask.flat[self._indices] = True
        return arrays.frozen(mask)

    @property
    def indices(self) -> np.ndarray:
        """The flat indices of the sampled points, in the order of the data."""
        return self._indices

    def _like(self, space: Space, coil_maps: Any, axes: Shape, frame_axes: Shape) -> Self:
        return type(self)(space, mask_argument(self.mask, self.indices), coil_maps, axes=axes)

    @differentiable
    def apply(self, x: Array) -> Array:
        x = self._coil_images(x)
        kspace = fft.dft(x, len(self._axes), scratch=self._coils is not None)
        data = arrays.take(kspace.reshape(*self._leading_shape, -1), self._places.like(x))
        data *= self._phases.like(x)
        return data

    @differentiable
    def apply_transpose(self, y: Array) -> Array:
        y = y * self._back_phases.like(y)
        kspace = arrays.spread(y, self._places.like(y), math.prod(self._grid))
        kspace = kspace.reshape(*y.shape[:-1], *self._grid)
        return self._combined(fft.inverse_dft(kspace, self.extent))

    def matrix_norm(self) -> float:
        if self.coil_maps is not None or self.source.is_complex:
            return self._coil_norm()
        # Without a sample and its mirror image, a real image keeps half of its energy at most.
        mirrors = self._places_of([-k for k in self.frequencies])
        return 1.0 if np.isin(mirrors, self._places.values).any() else math.sqrt(0.5)


def _mask_ndim(mask: Any, shape: Shape) -> int:
    """Count the axes of a mask array; a list of indices has none."""
    values = checks.array("mask", mask) if np.size(getattr(mask, "data", mask)) else np.zeros(0)
    is_array = values.ndim > 1 or (values.shape == shape[-1:] and checks.is_binary(values))
    return values.ndim if is_array else 0
