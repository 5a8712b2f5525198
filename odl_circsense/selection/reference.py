"""The choice of the slice, tile or crop on which settings are selected."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import checks


def compute_data_std(data: np.ndarray, weights: Any) -> float:
    """Return the standard deviation of the finite data with a positive weight; -1 without any."""
    checks.nonnegative("data_weights", weights, data.shape)
    values = data[np.broadcast_to(weights, data.shape).astype(bool) & np.isfinite(data)]
    return float(values.std()) if values.size else -1.0


def select_reference_index(deviations: Sequence[float]) -> int:
    """Return the index of the median among the deviations of at least half the largest."""
    order, largest = np.argsort(deviations, kind="stable"), max(deviations)
    candidates = order[np.take(deviations, order) >= min(largest / 2, largest)]
    return int(candidates[len(candidates) // 2])
