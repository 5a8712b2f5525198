"""Line integrals along diverging rays, weighted by their lengths within the pixels."""

import numpy as np

from ..core.arrays import Shape
from ..core.threads import compiled, parallel_for

_SAMPLES_PER_THREAD = 200_000


@compiled
def _intersect_rows(
    line: np.ndarray,
    first_row: int,
    count: int,
    width: int,
    indices: np.ndarray,
    fractions: np.ndarray,
) -> None:
    """Find in each row the left of the two pixels on a ray, and the weight of the right one."""
    start, slope, sharpness, half = line[0], line[1], line[2], np.float32(0.5)
    for i in range(count):
        row = np.int32(first_row + i)
        position = start + slope * np.float32(row)
        column = np.int32(position)
        indices[i] = row * width + column
        fraction = half + (position - np.float32(column) - half) * sharpness
        fractions[i] = min(max(fraction, np.float32(0)), np.float32(1))


@compiled
def _project_rays(image: np.ndarray, lines: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    left, right = image.ravel(), image.ravel()[1:]
    indices, fractions = np.empty(len(image), np.uint32), np.empty(len(image), np.float32)
    for ray in range(len(out)):
        first_row, count, total = spans[ray, 0], spans[ray, 1] - spans[ray, 0], np.float32(0)
        _intersect_rows(lines[ray], first_row, count, image.shape[1], indices, fractions)
        for i in range(count):
            total += left[indices[i]] + fractions[i] * (right[indices[i]] - left[indices[i]])
        out[ray] = total


@compiled
def _backproject_rays(
    values: np.ndarray,
    lines: np.ndarray,
    spans: np.ndarray,
    min_row: int,
    end_row: int,
    out: np.ndarray,
) -> None:
    flat = out.ravel()
    indices, fractions = np.empty(len(out), np.uint32), np.empty(len(out), np.float32)
    for ray in range(len(values)):
        first_row, value = max(spans[ray, 0], min_row), values[ray]
        count = min(spans[ray, 1], end_row) - first_row
        _intersect_rows(lines[ray], first_row, count, out.shape[1], indices, fractions)
        for i in range(count):
            index, part = np.uint64(indices[i]), value * fractions[i]
            flat[index] += value - part
            flat[index + np.uint64(1)] += part


class FanRays:
    """Rays that cross each row of an image of this ``shape`` at most once.

    ``starts`` has the column of each ray in row 0, and ``slopes`` its columns per row. The loops
    work on an image with two zeros on both sides of each row.
    """

    def __init__(self, starts: np.ndarray, slopes: np.ndarray, shape: Shape) -> None:
        self._shape, starts = shape, starts + 2
        slopes = np.copysign(np.abs(slopes).clip(1e-9), slopes)
        edge_rows = (np.array([[1], [shape[1] + 2]]) - starts) / slopes
        self._spans = np.ceil(np.sort(edge_rows, axis=0).clip(0, shape[0])).T.astype(
            "i4", order="C"
        )
        self._lines = np.stack([starts, slopes, 1 / np.abs(slopes)], axis=1).astype(np.float32)

    def project_image(self, image: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(image), image.shape[1] + 4), np.float32)
        padded[:, 2:-2] = image
        out = np.empty(len(self._lines), np.float32)
        parallel_for(
            lambda rays: _project_rays(padded, self._lines[rays], self._spans[rays], out[rays]),
            len(out),
            _SAMPLES_PER_THREAD // len(image) + 1,
        )
        return out

    def backproject_data(self, data: np.ndarray) -> np.ndarray:
        padded, rays = np.zeros(np.add(self._shape, (0, 4)), np.float32), (self._lines, self._spans)
        parallel_for(
            lambda rows: _backproject_rays(data, *rays, rows.start, rows.stop, padded),
            len(padded),
            _SAMPLES_PER_THREAD // max(len(data), 1) + 1,
        )
        return padded[:, 2:-2]
