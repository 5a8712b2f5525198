"""A typical crop of a large problem, on which its settings are selected."""

import itertools
import math

import numpy as np

from ..selection.reference import compute_data_std, select_reference_index
from .problem import Problem

_MAX_WINDOW_COUNT = 64


def crop_problem(problem: Problem, pixel_count: int) -> Problem:
    """Return a crop of about ``pixel_count`` pixels, or ``problem`` if that saves under half.

    Only a shift-invariant operator of small support has a crop, and array bounds prevent one.
    """
    structure, measurements = problem.base_structure, problem.measurements
    operator = structure.build_cropped_operator(pixel_count)
    if (
        operator is None
        or 2 * operator.source.size > structure.operator.source.size
        or any(bound.ndim for bound in problem.caller_bounds)
    ):
        return problem
    positions = structure.scatter_rows(np.arange(1, len(measurements.rows) + 1)) - 1
    sides = [*zip(positions.shape, operator.target.shape, strict=True)]
    limit = round(_MAX_WINDOW_COUNT ** (1 / sum(side < size for size, side in sides)))
    slices = (
        [slice(start, start + side) for start in np.linspace(0, size - side, count, dtype=int)]
        for size, side in sides
        for count in [min(math.ceil(2 * size / side) - 1, limit)]
    )
    windows = [positions[window].ravel() for window in itertools.product(*slices)]
    min_count = np.mean([np.count_nonzero(window >= 0) for window in windows]) / 2
    windows = [window for window in windows if np.count_nonzero(window >= 0) > min_count]
    deviations = [compute_data_std(problem.data[window[window >= 0]], 1) for window in windows]
    window = windows[select_reference_index(deviations)]
    cropped = measurements.select_rows(operator, np.flatnonzero(window >= 0), window[window >= 0])
    return Problem(cropped, problem.caller_bounds, problem.poisson)
