"""The level of white noise in an image, from the covariance of its patches."""

import math
from collections.abc import Sequence

import numpy as np

from ..core import arrays
from ..core.patches import PatchGrid, cut

_MAX_PATCH_SIZE, _MAX_PATCH_COUNT = 49, 50_000
_PIXELS_PER_ENTRY = 40  # of the image, for each entry of a patch
_MIN_PIXEL_COUNT = 160


def estimate_noise_from_patches(image: np.ndarray, axes: Sequence[int]) -> float:
    """Return the RMS of the flat tail of the covariance's eigenvalues, for patches on ``axes``.

    The tail is the longest one whose mean is at most its median (Chen, Zhu and Heng, 2015).
    """
    if image.size < _MIN_PIXEL_COUNT:
        raise ValueError(
            f"noise must be given for an image of under {_MIN_PIXEL_COUNT} pixels, got {image.size}"
        )
    size = min(_MAX_PATCH_SIZE, image.size / _PIXELS_PER_ENTRY)
    side = max(int(size ** (1 / len(axes)) + 1e-9), 2)
    grid = PatchGrid(image.shape, tuple(min(side, image.shape[a]) for a in axes), 1, axes)
    origins = grid.corners[:: math.ceil(len(grid.corners) / _MAX_PATCH_COUNT)]
    patches = arrays.cast(cut(image, origins, grid.offsets), single=False)
    patches -= patches.mean(axis=0)
    eigenvalues = np.linalg.eigvalsh(patches.conj().T @ patches / len(patches)).clip(0)
    tails = (eigenvalues[:count] for count in range(len(eigenvalues), 0, -1))
    return math.sqrt(next(tail.mean() for tail in tails if tail.mean() <= np.median(tail)))
