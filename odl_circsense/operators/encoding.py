"""What Cartesian and non-Cartesian MR encoding share: receive coils and the order of axes."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from ..core import arrays, spaces
from ..core.arrays import Array, Constant, Shape
from ..core.spaces import Space
from .base import derived_property
from .batch import BatchOperator, Index, Item
from .parameter import read_parameter


class Encoding(BatchOperator):
    """Multiply by the coil maps, and take samples of the Fourier transform on ``axes``.

    The samples may differ along ``frame_axes``. All other axes are a batch. The data have the
    shape ``(n_coils, *batch, *sample_shape)``.
    """

    frequencies: list[np.ndarray]
    """For each of `axes`, the frequency of each sample in cycles per field of view."""
    frames: list[np.ndarray]
    """For each of `frame_axes`, the frame of each sample."""

    def __init__(
        self, space: Space, coil_maps: Any, sample_shape: Shape, axes: Shape, frame_axes: Shape = ()
    ) -> None:
        shape = tuple(space.shape)
        self._axes, self._frame_axes, self._inner_axes = axes, frame_axes, (*frame_axes, *axes)
        self._batch_axes = tuple(a for a in range(len(shape)) if a not in self._inner_axes)
        self.extent: Shape = tuple(shape[axis] for axis in axes)
        self._leading_shape = tuple(shape[axis] for axis in self._batch_axes)
        if coil_maps is not None:
            self._parameter = read_parameter("coil_maps", coil_maps).cast_to(space)
            coil_count, *map_shape = self._parameter.shape
            self._map_axes = self._locate_map_axes(coil_count, tuple(map_shape), shape)
            self._leading_shape = (coil_count, *self._leading_shape)
        data_shape = (*self._leading_shape, *sample_shape)
        super().__init__(space, spaces.unweighted(space, data_shape, complex_=True))

    def _locate_map_axes(self, coil_count: int, map_shape: Shape, shape: Shape) -> Shape:
        """Return the axis of the space for each axis of one coil map."""
        map_axes = tuple(range(len(shape)))
        if len(map_shape) < len(shape) and map_shape == self.extent:
            map_axes = self.axes
        elif len(map_shape) == len(self._inner_axes) > len(self.axes):
            map_axes = tuple(sorted(self._inner_axes))
        if len(map_shape) != len(map_axes) or not all(
            size == shape[axis] or (size == 1 and axis not in self.axes)
            for size, axis in zip(map_shape, map_axes, strict=True)
        ):
            forms = {f"(n_coils, {', '.join(map(str, s))})": None for s in (shape, self.extent)}
            raise ValueError(
                f"coil_maps must have shape {' or '.join(forms)}, got {(coil_count, *map_shape)}"
            )
        return map_axes

    def _broadcast_maps(self) -> Array:
        """Give each map the axes of the space, with size 1 on those along which it is shared."""
        maps: Array = self.coil_maps
        order = (0, *(np.argsort(self._map_axes) + 1).tolist())
        index = (slice(None) if a in self._map_axes else None for a in range(self.domain.ndim))
        return arrays.namespace(maps).permute_dims(maps, order)[:, *index]

    @property
    def coil_maps(self) -> np.ndarray | None:
        """The coil sensitivities, read-only; None for a single coil."""
        return None if self._parameter is None else self._parameter.values

    @property
    def frame_axes(self) -> Shape:
        """The axes of the space along which each frame or slice has its own samples."""
        return self._frame_axes

    @derived_property
    def _coils(self) -> Constant | None:
        return None if self.coil_maps is None else Constant(self._move(self._broadcast_maps()))

    @derived_property
    def _conjugate_coils(self) -> Constant | None:
        return None if self._coils is None else Constant(self._coils.values.conj())

    def _move(self, x: Array, *, back: bool = False) -> Array:
        ndim, count = len(self._batch_axes) + len(self._inner_axes), len(self._inner_axes)
        places = [tuple(axis - ndim for axis in self._inner_axes), tuple(range(-count, 0))]
        if places[0] == places[1]:
            return x
        return arrays.namespace(x).moveaxis(x, *(places[::-1] if back else places))

    def _coil_images(self, x: Array) -> Array:
        """Return the image of each coil, with the axes in the order of the data."""
        x = self._move(x)
        return x if self._coils is None else x * self._coils.like(x)

    def _combined(self, images: Array) -> Array:
        """Apply the transpose of `_coil_images` to complex images, which are destroyed."""
        if self._conjugate_coils is not None:
            images *= self._conjugate_coils.like(images)
            images = images.sum(0)
        return arrays.cast(self._move(images, back=True), complex_=self.source.is_complex)

    def _coil_norm(self) -> float:
        """Return the norm of `_coil_images`."""
        if self.coil_maps is None:
            return 1.0
        return math.sqrt((np.abs(self.coil_maps) ** 2).sum(0, dtype=float).max())

    def _like(self, space: Space, coil_maps: Any, axes: Shape, frame_axes: Shape) -> Self:
        """Build the same encoding for one item."""
        raise NotImplementedError

    def _items(self, space: Space, axes: Shape, indices: Iterable[Index]) -> Iterator[Item]:
        positions = self._positions()
        maps = None if self.coil_maps is None else self._broadcast_maps()
        coils = () if maps is None else (slice(None),)
        operator, previous = None, None
        for index in indices:
            sizes = () if maps is None else maps.shape[1:]
            own = [i % n if isinstance(i, int) else i for i, n in zip(index, sizes, strict=False)]
            if own != previous:
                item_axes = [axis for axis, i in enumerate(index) if isinstance(i, slice)]
                frame_axes = tuple(map(item_axes.index, self.frame_axes))
                item_maps = None if maps is None else maps[:, *own]
                operator = self._like(space, item_maps, axes, frame_axes)
            previous = own
            yield index, operator, positions[*coils, *(index[a] for a in self.batch_axes)]
