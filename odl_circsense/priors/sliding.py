"""Shrinkage of overlapping patches in a doubly sparse transform that can adapt to the image."""

import copy
from collections.abc import Sequence

import numpy as np

from ..core.arrays import Shape
from ..core.patches import PatchBufferLayout, accumulate, gather
from ..core.shrinkage import LEAST_KEPT, smooth_gain
from ..core.threads import compiled
from ..learning.transform_update import TransformFit
from ..operators.bases import basis_matrix

_BLOCK_SIZE = 96
_CHUNK_SIZE = 4096
_TRAINING_PATCH_COUNT = 3000
_TRAINING_THRESHOLD = 2.0  # times that of the filter, so that the transform does not learn noise
_TRAINING_WEIGHT = 0.5  # times the energy: B stays close to orthogonal

_compute_gain = compiled(smooth_gain)


@compiled
def _shrink_patches(
    image: np.ndarray,
    origins: np.ndarray,
    offsets: np.ndarray,
    parts: np.ndarray,
    analysis: np.ndarray,
    synthesis: np.ndarray,
    total: np.ndarray,
) -> None:
    """Scale each coefficient by its `smooth_gain`; sparser patches get more weight.

    The real and imaginary ``parts`` of a patch share their gains.
    """
    size = len(offsets)
    rows = np.zeros((len(parts) * _BLOCK_SIZE, size), np.float32)
    codes, count = np.empty_like(rows), _BLOCK_SIZE * size
    flat_codes, gains, weights = (
        codes.ravel(),
        np.empty(count, np.float32),
        np.empty(_BLOCK_SIZE, np.float32),
    )
    for block_start in range(0, len(origins), _BLOCK_SIZE):
        block = origins[block_start : block_start + _BLOCK_SIZE]
        for p in range(len(parts)):
            gather(image[parts[p] :], block, offsets, rows[p * _BLOCK_SIZE :])
        np.dot(rows, analysis, codes)
        gains[:] = 0
        for p in range(len(parts)):
            part = flat_codes[p * count :]
            for k in range(count):
                gains[k] += part[k] * part[k]
        for k in range(count):
            gains[k] = _compute_gain(gains[k])
        for p in range(len(parts)):
            part = flat_codes[p * count :]
            for k in range(count):
                part[k] *= gains[k]
        for i in range(len(block)):
            degrees_of_freedom, row = LEAST_KEPT, gains[i * size :]
            for j in range(size):
                degrees_of_freedom += row[j] * row[j]
            weights[i] = np.float32(1) / degrees_of_freedom
        np.dot(codes, synthesis, rows)
        for p in range(len(parts)):
            for i in range(len(block)):
                accumulate(
                    total, block[i] + parts[p], offsets, rows[p * _BLOCK_SIZE + i], weights[i]
                )


def _compute_threshold_profile(patch_shape: Shape, is_spatial: list[bool]) -> np.ndarray:
    """Return the squared threshold of each DCT coefficient, relative to a middle frequency.

    It falls with the frequency. It is low for the mean, which is small only in black regions, and
    lower for differences between channels than for their sum.
    """
    sides, spatial_mask = np.array(patch_shape)[:, None], np.array(is_spatial)
    frequencies = np.indices(patch_shape).reshape(len(patch_shape), -1) / (2 * sides)
    profile = 0.3 / (np.linalg.norm(frequencies[spatial_mask], axis=0) + 0.04)
    profile[0] = 1.5
    if (sides[~spatial_mask] > 1).any():
        profile *= np.where(frequencies[~spatial_mask].any(axis=0), 0.3, 2.0)
    return profile


class SlidingFilter:
    """Denoises a buffer with ``W = B DCT`` on patches; ``matrix`` is B."""

    def __init__(
        self,
        layout: PatchBufferLayout,
        axes: Sequence[int],
        patch_shape: Shape,
        stride: int,
        transform: np.ndarray | None = None,
    ) -> None:
        self.layout, self._patch, self._stride = layout, (tuple(axes), patch_shape), stride
        self._dct = basis_matrix("dct", patch_shape)
        self._offsets = layout.compute_offsets(axes, patch_shape)
        is_spatial = [axis in layout.spatial_axes for axis in axes]
        self._profile = _compute_threshold_profile(patch_shape, is_spatial)
        self._set_matrix(np.eye(len(self._dct)) if transform is None else transform @ self._dct.T)

    def _set_matrix(self, matrix: np.ndarray) -> None:
        """Set B, and scale its rows so that all coefficients have the same threshold."""
        self.matrix = matrix
        self._scaled_matrix = matrix / np.sqrt(np.abs(matrix) ** 2 @ self._profile)[:, None]
        analysis = self._scaled_matrix @ self._dct
        if np.iscomplexobj(analysis):  # It mixes the parts, so they form one real patch.
            analysis = np.block([[analysis.real, -analysis.imag], [analysis.imag, analysis.real]])
        self._analysis, self._synthesis = (
            m.T.astype(np.float32, order="C") for m in (analysis, np.linalg.inv(analysis))
        )

    def adapt_transform(
        self, image: np.ndarray, threshold: float, density: float, shift: int
    ) -> SlidingFilter:
        """Return the filter after one iteration of transform learning on a sample of patches."""
        layout, target_count = self.layout, max(_TRAINING_PATCH_COUNT, 16 * len(self._dct))
        stride = max(round((image.size / target_count) ** (1 / len(layout.spatial_axes)) / 1.5), 1)
        origins = layout.compute_origins(*self._patch, stride, shift, cover=False)
        origins = np.add.outer(layout.part_offsets, origins).ravel()
        # Golden-ratio steps spread the sample evenly, and differently for each shift.
        fractions = (np.arange(min(target_count, len(origins))) + shift / 7) * 0.6180339887 % 1
        rows = np.empty((len(fractions), len(self._offsets)), np.float32)
        gather(image, origins[np.sort((fractions * len(origins)).astype(int))], self._offsets, rows)
        rows = rows @ self._dct.T.astype(np.float32)
        rows[:, 0] = 0  # the means
        matrix = self._scaled_matrix / (_TRAINING_THRESHOLD * threshold)
        codes = rows @ matrix.T.astype(np.float32)
        codes *= np.abs(codes) > 1
        covariance, cross = (rows.T @ rows).astype(float), (codes.T @ rows).astype(float)
        adapted = copy.copy(self)
        if energy := np.trace(covariance):
            # Unused rows stay as they are. The learner's rows have the norm 1 / sqrt(2).
            cross = (cross / energy + 1e-5 * matrix) / np.linalg.norm(matrix, axis=1)[:, None]
            fit = TransformFit(covariance / energy, cross * 0.5**0.5, _TRAINING_WEIGHT)
            nonzero_count = max(round(density * cross.size), len(cross))
            adapted._set_matrix(fit.sparsest(fit.dense_optimum(), nonzero_count))
        return adapted

    def shrink_patches(self, image: np.ndarray, threshold: float, shift: int) -> np.ndarray:
        offsets, parts = self._offsets, self.layout.part_offsets
        if np.iscomplexobj(self.matrix):
            offsets, parts = np.add.outer(parts, offsets).ravel(), parts[:1]
        matrices = self._analysis / np.float32(threshold), self._synthesis * np.float32(threshold)

        def process_chunk(origins: np.ndarray, start: int, total: np.ndarray) -> None:
            _shrink_patches(image[start:], origins - start, offsets, parts, *matrices, total)

        origins = self.layout.compute_origins(*self._patch, self._stride, shift)
        max_offset = offsets.max() + parts[-1]
        return self.layout.average_patches(origins, max_offset, _CHUNK_SIZE, process_chunk)
