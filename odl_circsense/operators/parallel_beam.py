"""Joseph's parallel-beam projection by sums of shifted rows, without indexed loads.

Within a view, ray j crosses row r at ``start[j] + shift[r]``. Write these as ``n + a`` and
``s + f`` with fractions a and f. Linear interpolation of the row is linear in a and f, except for
one kink at ``a + f = 1``. So each ray is a combination of the running sums ``sum(row[n + s])`` and
``sum(f * row[n + s])``: their totals, and their values after all rows with ``f > 1 - a``.
"""

import numpy as np

from ..core import arrays
from ..core.arrays import Shape
from ..core.threads import chunks, compiled, parallel_map

_CHUNK_SAMPLES, _MIN_VIEWS = 2_000_000, 48  # the least work of one thread
_GUARD = 3  # zeros at both ends of the sums, for the rays that miss the image


@compiled
def _project_views(
    image: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    row_fractions: np.ndarray,
    ray_offsets: np.ndarray,
    ray_fractions: np.ndarray,
    out: np.ndarray,
) -> None:
    row_count, width = image.shape
    sums, moments = np.empty((2, row_count + width + 2 * _GUARD), np.float32)
    for view in range(len(out)):
        sums[:], moments[:], k = 0, 0, 0
        for j in range(out.shape[1] + 1):
            a = ray_fractions[view, j]
            while k < row_count and row_fractions[view, k] + a > 1:
                offset, f = np.uint64(row_offsets[view, k]), row_fractions[view, k]
                row = np.uint64(rows[view, k])
                for i in range(np.uint64(width)):
                    sums[offset + i] += image[row, i]
                    moments[offset + i] += f * image[row, i]
                k += 1
            if j < out.shape[1]:
                n = ray_offsets[view, j]
                out[view, j] = (a - 1) * (sums[n] - 2 * sums[n + 1] + sums[n + 2]) + (
                    moments[n] - 2 * moments[n + 1] + moments[n + 2]
                )
        for j in range(out.shape[1]):
            n, a = ray_offsets[view, j], ray_fractions[view, j]
            out[view, j] += (1 - a) * sums[n] + a * sums[n + 1] + moments[n + 1] - moments[n]


@compiled
def _backproject_views(
    data: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    row_fractions: np.ndarray,
    ray_offsets: np.ndarray,
    ray_fractions: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the transpose of `_project_views` to ``out``.

    The sums start with the kinks of all rays, and lose those that the next row does not reach.
    """
    row_count, width = out.shape
    sums, moments = np.empty((2, row_count + width + 2 * _GUARD), np.float32)
    for view in range(len(data)):
        sums[:], moments[:], j = 0, 0, 0
        for ray in range(data.shape[1]):
            n, a, value = ray_offsets[view, ray], ray_fractions[view, ray], data[view, ray]
            sums[n + 1] += (2 - a) * value
            sums[n + 2] += (a - 1) * value
            moments[n + 1] -= value
            moments[n + 2] += value
        for k in range(row_count):
            offset, f = np.uint64(row_offsets[view, k]), row_fractions[view, k]
            while j < data.shape[1] and not f + ray_fractions[view, j] > 1:
                n, a, value = ray_offsets[view, j], ray_fractions[view, j], data[view, j]
                for i, tap in enumerate((value, -value - value, value)):
                    sums[n + i] -= (a - 1) * tap
                    moments[n + i] -= tap
                j += 1
            row = np.uint64(rows[view, k])
            for i in range(np.uint64(width)):
                out[row, i] += sums[offset + i] + f * moments[offset + i]


class ParallelRays:
    """The views whose rays cross each row of an image of this ``shape`` at most once.

    ``starts`` has the column of each ray in row 0, and ``slopes`` each view's columns per row.
    """

    def __init__(self, starts: np.ndarray, slopes: np.ndarray, shape: Shape) -> None:
        self._shape = row_count, width = shape
        shifts, row_fractions = np.divmod(np.outer(slopes, np.arange(row_count)), 1)
        columns, ray_fractions = np.divmod(starts, 1)
        origins = shifts.max(axis=1, keepdims=True) + _GUARD
        ray_offsets = (columns + origins).clip(0, row_count + width + _GUARD)
        rows, self._ray_order = np.argsort(-row_fractions), np.argsort(ray_fractions)
        ray_fractions = np.take_along_axis(ray_fractions, self._ray_order, 1)
        self._tables = (
            rows.astype(np.int32),
            np.take_along_axis(origins - shifts, rows, 1).astype(np.int32),
            np.take_along_axis(row_fractions, rows, 1).astype(np.float32),
            np.take_along_axis(ray_offsets, self._ray_order, 1).astype(np.int32),
            # A last fraction above one makes the projection add the remaining rows.
            np.pad(ray_fractions, ((0, 0), (0, 1)), constant_values=2).astype(np.float32),
        )
        self._ray_order += np.arange(len(starts))[:, None] * starts.shape[1]
        self._chunks = chunks(len(starts), max(_CHUNK_SAMPLES // (row_count * width), _MIN_VIEWS))

    def project_image(self, image: np.ndarray) -> np.ndarray:
        image, sums = np.ascontiguousarray(image, np.float32), np.empty(self._ray_order.shape, "f4")

        def project_chunk(views: slice) -> None:
            _project_views(image, *(table[views] for table in self._tables), sums[views])

        list(parallel_map(project_chunk, self._chunks))
        return arrays.spread(sums.ravel(), self._ray_order.ravel(), sums.size)

    def backproject_data(self, data: np.ndarray) -> np.ndarray:
        values = data.take(self._ray_order)

        def backproject_chunk(views: slice) -> np.ndarray:
            image = np.zeros(self._shape, np.float32)
            _backproject_views(values[views], *(table[views] for table in self._tables), image)
            return image

        return sum(parallel_map(backproject_chunk, self._chunks), np.zeros(self._shape, np.float32))
