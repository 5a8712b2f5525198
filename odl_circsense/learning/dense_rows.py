"""Row selection on the exact objective, with a dense matrix of the costs of all pairs of rows."""

import math
from collections.abc import Iterator

import numpy as np

from ..core.fft import Filter
from ..core.iteration import Run
from ..core.threads import compiled
from ..operators.base import ArrayOperator
from ..operators.convolution import Convolution
from .quadratic import covariance

_STALL_WINDOW = 60


@compiled
def _add_row(pair_costs: np.ndarray, row: int, sign: float, marginal_costs: np.ndarray) -> None:
    for j in range(len(marginal_costs)):
        marginal_costs[j] += sign * pair_costs[row, j]


@compiled
def _swap_rows(
    pair_costs: np.ndarray, marginal_costs: np.ndarray, rows: np.ndarray, min_decrease: float
) -> None:
    """Swap each selected row for the best free one until no swap gains over ``min_decrease``.

    ``marginal_costs[j]`` is what row j adds to the objective, given the other selected rows.
    """
    barrier = np.zeros(len(marginal_costs))
    for row in rows:
        barrier[row] = np.inf
    index = unchanged_count = 0
    while unchanged_count < len(rows):
        old = new = rows[index]
        min_cost = marginal_costs[old] - min_decrease
        for j in range(len(marginal_costs)):
            cost = marginal_costs[j] - pair_costs[old, j] + barrier[j]
            if cost < min_cost:
                min_cost, new = cost, j
        unchanged_count += 1
        if new != old:
            _add_row(pair_costs, old, -1.0, marginal_costs)
            _add_row(pair_costs, new, 1.0, marginal_costs)
            rows[index], barrier[old], barrier[new], unchanged_count = new, 0.0, np.inf, 0
        index = (index + 1) % len(rows)


def _select_greedily(pair_costs: np.ndarray, row_costs: np.ndarray, count: int) -> np.ndarray:
    marginal_costs, rows = row_costs.copy(), np.empty(count, np.intp)
    for index in range(count):
        rows[index] = row = marginal_costs.argmin()
        marginal_costs += pair_costs[row]
        marginal_costs[row] = np.inf
    return rows


def _compute_row_grams(
    operator: Convolution, item_taps: np.ndarray, dictionary: ArrayOperator
) -> Iterator[np.ndarray]:
    """Yield ``C Psi Psi^H C^H`` for the unmasked convolution C with each of ``item_taps``."""
    matrix = covariance(dictionary, "use a smaller space")
    for taps in item_taps:
        convolve = Filter(taps, operator.extent, real=False, window=operator.output_extent)
        gram = matrix
        for _ in range(2):
            gram = convolve(gram.reshape(-1, *operator.extent).conj()).reshape(len(gram), -1).T
        yield gram


def search_dense(
    operator: Convolution,
    item_taps: np.ndarray,
    dictionary: ArrayOperator,
    rows: np.ndarray,
    run: Run,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the best mask and its objective after each search, and set ``run.converged``.

    The searches start from ``rows``, from a greedy selection, then from perturbed best masks.
    """
    size, count = math.prod(operator.output_extent), len(rows)
    row_costs, pair_costs = np.zeros(size), np.zeros((size, size))
    for gram in _compute_row_grams(operator, item_taps, dictionary):
        energies = gram.diagonal().real
        row_costs += energies**2 - 2 * energies
        pair_costs += 2 * np.abs(gram) ** 2
    np.fill_diagonal(pair_costs, 0)
    min_decrease = 1e-12 * (np.abs(row_costs).max() + count * pair_costs.max())

    best_mask, best_objective = np.zeros(size, bool), np.inf
    while run.active:
        marginal_costs = row_costs + pair_costs[rows].sum(axis=0)
        _swap_rows(pair_costs, marginal_costs, rows, min_decrease)
        objective = (marginal_costs[rows] + row_costs[rows]).sum() / 2
        if objective < best_objective + min_decrease:
            best_mask = np.isin(np.arange(size), rows)
            best_objective = min(objective, best_objective)
        yield best_mask.reshape(operator.output_extent), best_objective
        run.converged = run.stalled(_STALL_WINDOW) or count == size
        if run.niter == 1:
            rows = _select_greedily(pair_costs, row_costs, count)
        else:
            rows, free = (rng.permutation(np.flatnonzero(m)) for m in (best_mask, ~best_mask))
            perturbed_count = min(rng.integers(2, 9), count, len(free))
            rows[:perturbed_count] = free[:perturbed_count]
