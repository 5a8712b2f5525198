"""A patch dictionary as a denoiser, as in Elad and Aharon's K-SVD denoising (2006)."""

import math
from typing import Any

import numpy as np

from ..core import arrays
from ..core.patches import PatchGrid, cut, scatter
from ..core.threads import chunks
from ..learning.omp import Codes, pursue, unit_rows
from .base import Denoised, Prior

_RESIDUAL_FACTOR = 1.08  # the RMS residual of a coded patch over the noise
_CHUNK_PATCHES = 2**14


class DictionaryPrior(Prior):
    """Codes each patch of ``grid`` less its mean by OMP, and averages the overlaps.

    Sparser patches, which keep less noise, get more weight. Atoms also lose their means.
    """

    name = "the given dictionary"

    def __init__(self, grid: PatchGrid, atoms: np.ndarray, noise_factor: float = 1.0) -> None:
        self._residual_factor = _RESIDUAL_FACTOR * noise_factor
        rows = arrays.cast(atoms.reshape(len(atoms), -1), single=False)
        centered = rows - rows.mean(axis=1, keepdims=True)
        is_varying = np.linalg.norm(centered, axis=1) > 1e-6 * np.linalg.norm(rows, axis=1)
        self._grid, self._atoms = grid, unit_rows(centered * is_varying[:, None])[0]

    def _code_patches(self, patches: np.ndarray, sparsity: int, tol: float) -> Codes:
        signals = arrays.cast(patches - patches.mean(axis=1, keepdims=True), single=False)
        atoms = self._atoms.astype(signals.dtype, copy=False)
        return pursue(signals, atoms, min(sparsity, len(atoms)), tol)

    def compute_coefficients(self, image: np.ndarray) -> np.ndarray:
        """Return the coefficients of each patch, for a quarter as many atoms as it has pixels."""
        sparsity = math.ceil(self._atoms.shape[1] / 4)
        return self._code_patches(self._grid.cut(image), sparsity, 0.0).values

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        """``threshold`` times ``noise_factor`` is the standard deviation of the noise."""
        grid, (atom_count, size) = self._grid, self._atoms.shape
        total, total_weights = np.zeros(image.size, image.dtype), np.zeros(image.size)
        for rows in chunks(len(grid.corners), _CHUNK_PATCHES):
            origins = grid.corners[rows]
            patches = cut(image, origins, grid.offsets)
            codes = self._code_patches(patches, size, self._residual_factor * threshold * size**0.5)
            weights = np.repeat(1 / (1 + codes.counts[:, None]), size, axis=1)
            estimates = codes.sparse(atom_count) @ self._atoms + patches.mean(axis=1, keepdims=True)
            scatter(total, origins, grid.offsets, (estimates * weights).astype(image.dtype))
            scatter(total_weights, origins, grid.offsets, weights)
        return (total / total_weights).astype(image.dtype).reshape(image.shape), None
