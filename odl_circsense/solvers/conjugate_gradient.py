"""Damped, weighted least squares by preconditioned conjugate gradients."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core import arrays
from ..core.arrays import Array

type LinearMap = Callable[[Array], Array]


class LeastSquaresProblem(NamedTuple):
    """``argmin_c (A c - data)^H W (A c - data) + c^H damping c``, with a diagonal damping."""

    apply: LinearMap
    apply_transpose: LinearMap
    apply_precision: LinearMap
    data: Array
    damping: Array


def minimize_in_span(
    problem: LeastSquaresProblem, directions: Sequence[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Return the best linear combination of pairs ``(c, A c)``, and its residual."""
    weighted = [problem.apply_precision(projection) for _, projection in directions]
    gram = [
        [
            problem.damping * arrays.inner(left, right) + arrays.inner(projection, weighted_right)
            for left, projection in directions
        ]
        for (right, _), weighted_right in zip(directions, weighted, strict=True)
    ]
    right_side = [arrays.inner(values, problem.data) for values in weighted]
    solution, residual = 0 * directions[0][0], problem.data
    for step, (direction, projection) in zip(
        np.linalg.lstsq(gram, right_side, 1e-6)[0].tolist(), directions, strict=True
    ):
        solution = arrays.combine(1, solution, step, direction)
        residual = arrays.combine(1, residual, -step, projection)
    return solution, residual


def solve_least_squares(
    problem: LeastSquaresProblem,
    solution: Array,
    residual: Array,
    precondition: LinearMap,
    tolerance: float,
    max_iterations: int,
) -> tuple[Array, Array]:
    """Improve ``solution`` and its ``residual``; ``precondition`` approximates the inverse Hessian.

    It stops when a step lowers the objective by at most ``tolerance`` times the total decrease.
    """
    total_decrease, squared_norm, direction = 0.0, math.inf, solution
    for _ in range(max_iterations):
        descent = problem.apply_transpose(problem.apply_precision(residual))
        descent -= problem.damping * solution
        preconditioned = precondition(descent)
        squared_norm, previous_squared_norm = arrays.inner(descent, preconditioned), squared_norm
        if not squared_norm > 1e-30:
            break
        direction = arrays.combine(
            1, preconditioned, squared_norm / previous_squared_norm, direction
        )
        projection = problem.apply(direction)
        curvature = arrays.inner(projection, problem.apply_precision(projection))
        curvature += arrays.inner(direction, problem.damping * direction)
        step = arrays.inner(descent, direction) / (curvature or math.inf)
        solution = arrays.combine(1, solution, step, direction)
        residual = arrays.combine(1, residual, -step, projection)
        total_decrease += step**2 * curvature
        if step**2 * curvature <= tolerance * total_decrease:
            break
    return solution, residual
