"""Weights that spare large coefficients, after Candes, Wakin and Boyd (2008)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import checks

# Chosen for the best mean PSNR on training photographs, MR slices and CT phantoms.
_SOFTNESS = 2.0  # the size, in mean sizes, at which a weight has halved; also the best for spikes
_ROW_FLOOR = 0.5  # times the mean of all rows, so that a row that came out empty can recover


def reweighting(
    coefficients: Any, *, patches: bool = True, batch: int | Sequence[int] = ()
) -> np.ndarray:
    """Return factors on the weights of an `L1Norm`, for the next round of reweighted l1.

    A factor is ``1 / (softness + size)``, the slope of a logarithmic penalty. Together they leave
    the norm of these coefficients as it was, and they do not depend on their unit.

    Parameters
    ----------
    coefficients : array or element
        Those of the last solution.
    patches : bool
        Whether the last axis runs over the rows of a patch transform or the atoms of a dictionary.
        The softness then grows with the mean size in each row.
    batch : int or sequence of int
        The axes along which the coefficients belong to separate problems.

    Examples
    --------
    >>> reweighting([0, 0, 0, 8], patches=False).tolist()
    [3.0, 3.0, 3.0, 1.0]
    """
    sizes = np.abs(checks.array("coefficients", coefficients))
    batch = checks.axes(batch, np.size(batch), sizes.shape, "batch") if np.size(batch) else ()
    pooled = tuple(axis for axis in range(sizes.ndim) if axis not in batch)

    def mean(values: np.ndarray, axes: tuple[int, ...] = pooled) -> np.ndarray:
        return values.mean(axes, dtype=float, keepdims=True).astype(sizes.dtype)

    unit = mean(sizes)
    sizes = (sizes + (unit == 0)) / np.where(unit > 0, unit, 1)
    softness: Any = _SOFTNESS
    if patches:
        softness = _SOFTNESS * (mean(sizes, pooled[:-1]) + _ROW_FLOOR) / (1 + _ROW_FLOOR)
    factors = 1 / (softness + sizes)
    return factors / mean(factors * sizes)
