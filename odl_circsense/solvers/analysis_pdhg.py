"""``min sum(w |W x|) + sum(precision |A x - data|^2) / 2`` on ODL's PDHG, with fixed steps.

The data term is PDHG's primal function. Its proximal is a few warm-started Richardson steps on its
own dual variable; one is exact if the rows of A are orthonormal. Without bounds the whole iteration
is linearized ADMM on the dual problem, so it converges for every A.

All arrays may be tensors with an autograd graph: training differentiates this same iteration.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..core.arrays import Array
from ..operators.autograd import LinearFunction
from .array_lists import ArrayList, ListOperator, run_odl_pdhg


class AnalysisProblem(NamedTuple):
    """The operators with their squared norms, the data term, and the projection onto bounds."""

    transform: LinearFunction
    transform_squared_norm: Array
    forward: LinearFunction
    forward_squared_norm: float
    data: Array
    precision: Array
    relaxations: tuple[float, ...] = (1.0,)
    project_image: Callable[[Array], Array] = lambda image: image


class AnalysisState(NamedTuple):
    """The iterates. ``data_gradient`` is the transpose of A applied to ``data_dual``."""

    image: Array
    extrapolated: Array
    coefficient_dual: Array
    data_dual: Array
    data_gradient: Array


def compute_relaxations(step_count: int) -> tuple[float, ...]:
    """Return the factors on an odd number of Richardson steps, from the roots of a Fejer kernel.

    They never overshoot, and reduce slow components as ``((n + 1)^2 - 1) / 3`` plain steps would.
    """
    angles = (math.pi * (index + 1) / (step_count + 1) for index in range(step_count))
    return tuple(math.sin(angle) ** -2 for angle in angles)


def start_analysis(problem: AnalysisProblem, image: Array) -> AnalysisState:
    """Return the state with zero dual variables."""
    zeros = 0 * image
    return AnalysisState(image, image, problem.transform(zeros, False), 0 * problem.data, zeros)


def run_analysis(
    problem: AnalysisProblem,
    state: AnalysisState,
    clip_dual: Callable[[Array], Array],
    step: Array,
    iteration_count: int,
) -> AnalysisState:
    """Iterate with the primal ``step``: a number, or one for each item along the first axis.

    ``clip_dual`` is the projection onto the dual ball of the weighted l1 norm.
    """
    data_dual, data_gradient, data_step = state.data_dual, state.data_gradient, step
    if not isinstance(step, float):
        step, data_step = (step.reshape(-1, *[1] * (x.ndim - 1)) for x in (state.image, data_dual))
    dual_step = 1 / (step * problem.transform_squared_norm)
    curvature = data_step * problem.forward_squared_norm
    gain = problem.precision / (1 + curvature * problem.precision)

    def fit_data(point: list[Array]) -> list[Array]:
        nonlocal data_dual, data_gradient
        for relaxation in problem.relaxations:
            estimate = problem.project_image(point[0] - step * data_gradient)
            residual = problem.forward(estimate, False) - problem.data
            update = gain * (curvature * data_dual + residual)
            data_dual = update if relaxation == 1 else data_dual + relaxation * (update - data_dual)
            data_gradient = problem.forward(data_dual, True)
        return [problem.project_image(point[0] - step * data_gradient)]

    operator = ListOperator(lambda x: [problem.transform(dual_step * x[0], False)])
    operator.adjoint = ListOperator(lambda y: [step * problem.transform(y[0], True)])
    x, extrapolated, y = (ArrayList([array]) for array in state[:3])
    proximals = fit_data, lambda point: [clip_dual(point[0])]
    run_odl_pdhg((x, extrapolated, y), operator, proximals, iteration_count)
    return AnalysisState(x.parts[0], extrapolated.parts[0], y.parts[0], data_dual, data_gradient)
