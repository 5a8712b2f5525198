"""Shrinkage in a transform learned for each group of similar patches."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.arrays import Shape
from ..core.patches import PatchBufferLayout, accumulate, gather
from ..core.threads import chunks, compiled, parallel_map

_CHUNK_SIZE = 256


@compiled
def _find_neighbours(
    image: np.ndarray,
    references: np.ndarray,
    windows: np.ndarray,
    lines: np.ndarray,
    length: int,
    offsets: np.ndarray,
    members: np.ndarray,
) -> None:
    """Find the nearest patches among ``length`` neighbours on each line of a window."""
    count = members.shape[1]
    distances = np.empty((len(lines), length), np.float32)
    keys = distances.view(np.int32).ravel()  # non-negative floats order like their bits
    padded = np.zeros((len(offsets) + 3) // 4 * 4, np.intp)
    padded[: len(offsets)] = offsets
    for g in range(len(references)):
        reference = references[g]
        distances[:] = 0
        for t in range(0, len(padded), 4):
            a, b, c, d = padded[t], padded[t + 1], padded[t + 2], padded[t + 3]
            va, vb, vc, vd = (
                image[reference + a],
                image[reference + b],
                image[reference + c],
                image[reference + d],
            )
            for i in range(len(lines)):
                base = windows[g] + lines[i]
                pa, pb, pc, pd = (
                    np.uint64(base + a),
                    np.uint64(base + b),
                    np.uint64(base + c),
                    np.uint64(base + d),
                )
                for j in range(np.uint64(length)):
                    ea, eb = image[pa + j] - va, image[pb + j] - vb
                    ec, ed = image[pc + j] - vc, image[pd + j] - vd
                    distances[i, j] += ea * ea + eb * eb + ec * ec + ed * ed
        # Bisect for the distance that admits just enough patches: counting vectorises.
        low, high = np.int64(-1), np.int64(0x7F800000)
        while high - low > 1:
            middle, below = np.int32((low + high) // 2), np.int32(0)
            for k in range(len(keys)):
                below = np.int32(below + np.int32(keys[k] <= middle))
            if below < count:
                low = np.int64(middle)
            else:
                high = np.int64(middle)
                if below == count:
                    break
        members[g, 0], member_count = reference, 1
        for limit in (low, high):
            for k in range(len(keys)):
                if keys[k] <= limit and member_count < count:
                    keys[k] = 0x7FFFFFFF
                    origin = windows[g] + lines[k // length] + k % length
                    if origin != reference:
                        members[g, member_count] = origin
                        member_count += 1


@compiled
def _invert_matrix(matrix: np.ndarray, pivot_row: np.ndarray) -> None:
    """Invert a positive definite matrix in place, by Gauss-Jordan steps."""
    size = len(matrix)
    for k in range(size):
        scale = np.float32(1) / matrix[k, k]
        for j in range(size):
            pivot_row[j] = matrix[k, j] * scale
        pivot_row[k] = 1 + scale
        for i in range(size):
            factor = matrix[i, k]
            for j in range(size):
                matrix[i, j] -= factor * pivot_row[j]
        for j in range(size):
            matrix[k, j] = pivot_row[j]
        matrix[k, k] = scale


@compiled
def _subtract_mean(rows: np.ndarray, mean: np.ndarray) -> None:
    fraction = np.float32(1 / len(rows))
    mean[:] = 0
    for i in range(len(rows)):
        for j in range(len(mean)):
            mean[j] += fraction * rows[i, j]
    for i in range(len(rows)):
        for j in range(len(mean)):
            rows[i, j] -= mean[j]


@compiled
def _accumulate_noise(
    image: np.ndarray,
    pilot: np.ndarray,
    members: np.ndarray,
    offsets: np.ndarray,
    noise_eigenvalue: float,
    total: np.ndarray,
) -> None:
    """Accumulate what Wiener shrinkage in each group's principal components would remove.

    For the pilot's centred patches Z, that is ``(I + Z Z^T / noise_eigenvalue)^-1`` times the
    image's centred patches, so no eigenvectors are needed.
    """
    count, size = members.shape[1], len(offsets)
    rows, noise = np.empty((count, size), np.float32), np.empty((count, size), np.float32)
    gram = np.empty((count, count), np.float32)
    mean, pivot_row = np.empty(size, np.float32), np.empty(count, np.float32)
    flat = gram.ravel()
    for group in members:
        gather(pilot, group, offsets, rows)
        _subtract_mean(rows, mean)
        np.dot(rows, rows.T, gram)
        energy = np.float32(0)
        for i in range(count):
            energy += gram[i, i]
        # The lower limit keeps the matrix invertible in single precision.
        scale = np.float32(1 / max(noise_eigenvalue, 3e-6 * float(energy)))
        for k in range(len(flat)):
            flat[k] *= scale
        for i in range(count):
            gram[i, i] += 1
        _invert_matrix(gram, pivot_row)
        degrees_of_freedom = np.float32(count + 1)
        for i in range(count):
            degrees_of_freedom -= gram[i, i]
        gather(image, group, offsets, rows)
        _subtract_mean(rows, mean)
        np.dot(gram, rows, noise)
        weight = np.float32(1 / max(float(degrees_of_freedom), 1.0))
        for i in range(count):
            accumulate(total, group[i], offsets, noise[i], weight)


class GroupFilter:
    """Denoises a buffer in groups of ``group_size`` similar patches from a search ``window``.

    Each patch on a grid of the given ``stride`` is the reference of one group.
    """

    def __init__(
        self,
        layout: PatchBufferLayout,
        axes: Sequence[int],
        patch_shape: Shape,
        stride: int,
        group_size: int,
        window: Shape,
    ) -> None:
        self._layout, self._grid = layout, (axes, patch_shape, stride)
        offsets = np.add.outer(layout.part_offsets, layout.compute_offsets(axes, patch_shape))
        self._offsets = np.sort(offsets, axis=None)
        sides = dict(zip(axes, patch_shape, strict=True))
        self._position_counts = [layout.image_shape[a] - sides[a] + 1 for a in layout.spatial_axes]
        self._window = tuple(map(min, window, self._position_counts, strict=False))
        self._lines = layout.compute_offsets(layout.spatial_axes[:-1], self._window[:-1])
        self._group_size = min(group_size, math.prod(self._window))

    def match_patches(self, image: np.ndarray, shift: int) -> np.ndarray:
        """Return the origins of the patches of each group."""
        layout = self._layout
        references = layout.compute_origins(*self._grid, shift)
        indices = list(np.unravel_index(references, layout.shape))
        axes = layout.get_buffer_axes(layout.spatial_axes)
        for axis, width, count in zip(axes, self._window, self._position_counts, strict=True):
            indices[axis] = np.clip(indices[axis] - width // 2, 0, count - width)
        windows = np.ravel_multi_index(indices, layout.shape)
        members = np.empty((len(references), self._group_size), np.intp)

        def match_chunk(chunk: slice) -> None:
            window = windows[chunk], self._lines, self._window[-1]
            _find_neighbours(image, references[chunk], *window, self._offsets, members[chunk])

        list(parallel_map(match_chunk, chunks(len(references), _CHUNK_SIZE)))
        return members

    def shrink_groups(
        self, image: np.ndarray, pilot: np.ndarray, members: np.ndarray, threshold: float
    ) -> np.ndarray:
        offsets = self._offsets
        # A quarter of the largest eigenvalue that white noise of this size would give.
        noise_eigenvalue = (threshold * (self._group_size**0.5 + len(offsets) ** 0.5) / 2) ** 2

        def process_chunk(groups: np.ndarray, start: int, total: np.ndarray) -> None:
            images = image[start:], pilot[start:]
            _accumulate_noise(*images, groups - start, offsets, noise_eigenvalue, total)

        return image - self._layout.average_patches(
            members, offsets.max(), _CHUNK_SIZE, process_chunk
        )
