"""The one place that cuts images into patches and adds patches back.

A patch is a flat ``corner`` index plus fixed flat ``offsets`` into a C-ordered image, so the same
loops serve every dimension, stride and choice of axes. Large jobs go strip by strip, on threads.
`PatchGrid` places the patches of an operator, and `PatchBufferLayout` those of the priors.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from . import arrays, checks
from .arrays import Array, Constant, Shape
from .threads import chunks, compiled, parallel_map

CHANNELS = 4
"""An axis of at most this size holds channels, such as colours, and a patch spans it."""

_STRIP_SIZE = 50_000  # entries of patches that stay in the cache
_MOST_STRIPS = 64


@compiled
def gather(image: np.ndarray, corners: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Copy patches from a flat image into the rows of ``out``."""
    for i in range(len(corners)):
        corner = np.uint64(corners[i])  # unsigned indices skip Numba's test for negative ones
        for j in range(len(offsets)):
            out[i, j] = image[corner + np.uint64(offsets[j])]


@compiled
def scatter(image: np.ndarray, corners: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> None:
    """Add ``rows`` to a flat image: the transpose of `gather`."""
    for i in range(len(corners)):
        corner = np.uint64(corners[i])
        for j in range(len(offsets)):
            image[corner + np.uint64(offsets[j])] += rows[i, j]


@compiled
def accumulate(
    total: np.ndarray, corner: int, offsets: np.ndarray, row: np.ndarray, weight: float
) -> None:
    """Add a weighted patch and its weight to the two columns of ``total``."""
    first = np.uint64(corner)
    for j in range(len(offsets)):
        place = first + np.uint64(offsets[j])
        total[place, 0] += weight * row[j]
        total[place, 1] += weight


def spatial_axes(shape: Shape, ndim: int, axes: int | Sequence[int] | None, owner: str) -> Shape:
    """Choose ``ndim`` axes of an image; by default the last ones, but not a last one of colours."""
    if axes is None and len(shape) > ndim and shape[-1] <= CHANNELS < min(shape[-ndim - 1 : -1]):
        axes = range(-ndim - 1, -1)
    return checks.axes(axes, ndim, shape, owner)


def flat_indices(shape: Shape, positions: Sequence[np.ndarray], axes: Sequence[int]) -> np.ndarray:
    """Return the flat indices of a grid that has ``positions[i]`` on axis ``axes[i]``."""
    indices = np.zeros(1, np.intp)
    for axis, position in zip(axes, positions, strict=True):
        indices = np.add.outer(indices, position * math.prod(shape[axis + 1 :])).ravel()
    return indices


def patch_offsets(shape: Shape, patch_shape: Shape, axes: Sequence[int]) -> np.ndarray:
    """Return the flat offsets of a patch's entries from its corner, in C order."""
    return flat_indices(shape, [np.arange(p) for p in patch_shape], axes)


def starts(size: int, patch: int, stride: int, shift: int = 0) -> np.ndarray:
    """Return patch positions along an axis; the first and last are flush with the ends."""
    last = size - patch
    inner = np.arange(shift % stride or stride, last, stride)
    return np.concatenate(([0], inner, [last])) if last else np.zeros(1, np.intp)


def cut(image: np.ndarray, corners: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return patches of a NumPy image as rows."""
    out = np.empty((len(corners), len(offsets)), image.dtype)
    gather(image.ravel(), corners, offsets, out)
    return out


def _strips(count: int, least: int) -> list[slice]:
    return chunks(count, max(least, count // _MOST_STRIPS))


def _add_strips(
    image: np.ndarray,
    corners: np.ndarray,
    reach: int,
    least: int,
    work: Callable[[slice, int, np.ndarray], None],
) -> None:
    """Add patches to a flat image, in strips of about ``least`` or more rows of ``corners``.

    ``work(part, first, total)`` adds those at ``corners[part]`` to the strip's own ``total``, which
    starts at the flat index ``first`` and ends ``reach`` entries after the last corner.
    """

    def strip(part: slice) -> tuple[int, np.ndarray]:
        first, last = int(corners[part].min()), int(corners[part].max())
        total = np.zeros((last + reach + 1 - first, *image.shape[1:]), image.dtype)
        work(part, first, total)
        return first, total

    for first, total in parallel_map(strip, _strips(len(corners), least)):
        image[first : first + len(total)] += total


class PatchGrid:
    """Regularly placed patches that cover an image.

    Patches are indexed by the batch axes, then by their position on each of ``axes``. Where the
    stride does not divide the rest of an axis, one more patch lies flush with the far end.
    """

    def __init__(
        self,
        shape: Shape,
        patch_shape: Shape,
        stride: int | Sequence[int] | None = None,
        axes: int | Sequence[int] | None = None,
        owner: str = "patch_shape",
    ) -> None:
        self.shape = shape
        self.patch_shape = patch_shape
        self.axes = checks.axes(axes, len(patch_shape), shape, owner)
        self.extent = tuple(shape[axis] for axis in self.axes)
        checks.fits(owner, patch_shape, self.extent)
        if stride is None:
            stride = patch_shape
        self.stride = checks.sizes("stride", stride, len(patch_shape))
        if np.ndim(stride) == 0:  # an axis that one patch spans has no use for the stride
            self.stride = tuple(
                p if p == n else s
                for p, n, s in zip(patch_shape, self.extent, self.stride, strict=True)
            )
        if any(s > p for s, p in zip(self.stride, patch_shape, strict=True)):
            raise ValueError(f"stride must be at most the patch shape {patch_shape}, got {stride}")
        self.starts = list(map(starts, self.extent, patch_shape, self.stride, strict=True))
        batch = [axis for axis in range(len(shape)) if axis not in self.axes]
        positions = [np.arange(shape[axis]) for axis in batch] + self.starts
        self.counts = tuple(map(len, positions))
        self.corners = flat_indices(shape, positions, [*batch, *self.axes])
        self.offsets = patch_offsets(shape, patch_shape, self.axes)

    @cached_property
    def _indices(self) -> Constant:
        return Constant(np.add.outer(self.corners, self.offsets).ravel())

    @cached_property
    def coverage(self) -> np.ndarray:
        """The number of patches over each pixel, in a shape that broadcasts to the image."""
        result = np.ones((1,) * len(self.shape))
        for axis, first, patch in zip(self.axes, self.starts, self.patch_shape, strict=True):
            count = np.bincount(np.add.outer(first, np.arange(patch)).ravel())
            result = result * count.reshape(-1, *[1] * (len(self.shape) - axis - 1))
        return result

    def cut(self, image: Array) -> Array:
        """Return all patches as rows."""
        if isinstance(image, np.ndarray):
            return cut(image, self.corners, self.offsets)
        return image.reshape(-1)[self._indices.like(image)].reshape(-1, len(self.offsets))

    def add(self, rows: Array) -> Array:
        """Sum rows into an image: the transpose of `cut`."""
        if isinstance(rows, np.ndarray):
            image = np.zeros(self.shape, rows.dtype)
            scatter(image.ravel(), self.corners, self.offsets, rows)
            return image
        image = arrays.zeros((math.prod(self.shape),), rows)
        return image.index_add_(0, self._indices.like(rows), rows.reshape(-1)).reshape(self.shape)

    def analyse(self, image: Array, matrix: Array, *, trim: bool = False) -> Array:
        """Return ``cut(image) @ matrix``, without ever holding all patches of a large image."""
        if not isinstance(image, np.ndarray):
            return arrays.product(self._trimmed(self.cut(image), trim), matrix)
        flat = image.ravel()
        out = np.empty((len(self.corners), matrix.shape[1]), np.result_type(image, matrix))

        def work(part: slice) -> None:
            rows = cut(flat, self.corners[part], self.offsets)
            arrays.multiply_into(self._trimmed(rows, trim, part), matrix, out[part])

        list(parallel_map(work, _strips(len(out), _STRIP_SIZE // len(self.offsets))))
        return out

    def synthesise(self, rows: Array, matrix: Array, *, trim: bool = False) -> Array:
        """Return ``add(rows @ matrix)``: the transpose of `analyse`."""
        if not isinstance(rows, np.ndarray):
            return self.add(self._trimmed(arrays.product(rows, matrix), trim))
        image = np.zeros(self.shape, np.result_type(rows, matrix))

        def work(part: slice, first: int, total: np.ndarray) -> None:
            patches = np.empty((part.stop - part.start, len(self.offsets)), image.dtype)
            self._trimmed(arrays.multiply_into(rows[part], matrix, patches), trim, part)
            scatter(total, self.corners[part] - first, self.offsets, patches)

        least = _STRIP_SIZE // len(self.offsets)
        _add_strips(image.ravel(), self.corners, self.offsets[-1], least, work)
        return image

    @cached_property
    def overhang(self) -> Shape:
        """For each tiled axis, how far the flush last patch reaches into the one before it."""
        return tuple(
            -n % p if s == p else 0
            for n, p, s in zip(self.extent, self.patch_shape, self.stride, strict=True)
        )

    @cached_property
    def _borders(self) -> list[tuple[np.ndarray, Constant]]:
        """For each axis with an overhang: which patches come last, and the entries they keep."""
        borders = []
        for i, overhang in enumerate(self.overhang):
            if overhang:
                axis = i - len(self.axes)
                last = np.indices(self.counts)[axis].ravel() == self.counts[axis] - 1
                borders.append(
                    (last, Constant(1.0 * (np.indices(self.patch_shape)[i].ravel() >= overhang)))
                )
        return borders

    def _trimmed(self, rows: Array, trim: bool, part: slice = slice(None)) -> Array:
        """Zero the overhang in place, so that border tiles keep their last rows and columns."""
        for last, kept in self._borders if trim else ():
            rows[arrays.like(np.flatnonzero(last[part]), rows)] *= kept.like(rows)
        return rows


class PatchBufferLayout:
    """The axis order of a flat, real, single-precision copy of an image with patches on ``axes``.

    The order is: batch axes, spatial axes but the last, channels, real and imaginary part, last
    spatial axis. Neighbouring patches then lie in one short range of memory, and their rows are
    contiguous for any axis order of the caller.
    """

    def __init__(self, shape: Shape, axes: Sequence[int], *, is_complex: bool) -> None:
        self.part_count = 2 if is_complex else 1
        self.image_shape = shape
        self.channel_axes = [axis for axis in axes if shape[axis] <= CHANNELS]
        self.spatial_axes = [axis for axis in axes if axis not in self.channel_axes]
        if not self.spatial_axes:
            self.spatial_axes = [self.channel_axes.pop()]
        self.batch_axes = [axis for axis in range(len(shape)) if axis not in axes]
        *leading_axes, last_axis = self.spatial_axes
        self._order = [*self.batch_axes, *leading_axes, *self.channel_axes, len(shape), last_axis]
        self.shape = tuple((*shape, self.part_count)[axis] for axis in self._order)
        self.size = math.prod(self.shape)
        self.part_offsets = np.arange(self.part_count) * self.shape[-1]

    def get_buffer_axes(self, axes: Sequence[int]) -> list[int]:
        return [self._order.index(axis) for axis in axes]

    def flatten_image(self, image: np.ndarray) -> np.ndarray:
        image = np.ascontiguousarray(image, np.complex64 if self.part_count == 2 else np.float32)
        return image[..., None].view(np.float32).transpose(self._order).ravel()

    def restore_image(self, buffer: np.ndarray) -> np.ndarray:
        image = np.ascontiguousarray(buffer.reshape(self.shape).transpose(np.argsort(self._order)))
        return (image.view(np.complex64) if self.part_count == 2 else image)[..., 0]

    def compute_offsets(self, axes: Sequence[int], patch_shape: Shape) -> np.ndarray:
        return patch_offsets(self.shape, patch_shape, self.get_buffer_axes(axes))

    def compute_origins(
        self,
        axes: Sequence[int],
        patch_shape: Shape,
        stride: int,
        shift: int,
        *,
        cover: bool = True,
    ) -> np.ndarray:
        """Return ascending patch origins; ``shift`` cycles through the translations of the grid."""
        positions = {axis: np.arange(self.image_shape[axis]) for axis in self.batch_axes}
        for axis, side in zip(axes, patch_shape, strict=True):
            step = min(stride, side) if cover else stride
            positions[axis] = starts(self.image_shape[axis], side, step, shift)
            if len(positions[axis]) > 1:
                shift += shift // step
        ordered_axes = [axis for axis in self._order if axis in positions]
        ordered_positions = [positions[axis] for axis in ordered_axes]
        return flat_indices(self.shape, ordered_positions, self.get_buffer_axes(ordered_axes))

    def average_patches(
        self,
        origins: np.ndarray,
        max_offset: int,
        chunk_size: int,
        process_chunk: Callable[[np.ndarray, int, np.ndarray], None],
    ) -> np.ndarray:
        """Average weighted patches; ``process_chunk(origins, start, total)`` calls `accumulate`.

        The other arguments are those of `_add_strips`.
        """
        sums = np.zeros((self.size, 2), np.float32)
        _add_strips(
            sums, origins, max_offset, chunk_size, lambda rows, *a: process_chunk(origins[rows], *a)
        )
        return sums[:, 0] / sums[:, 1]
