"""Exact solutions of many small real l1 problems, by following the path of solutions."""

from typing import NamedTuple

import numpy as np

from ..core.shrinkage import first_largest
from ..core.threads import chunks, compiled, parallel_map

_CHUNK = 50


@compiled
def _drop(inverse: np.ndarray, slot: int, last: int, scratch: np.ndarray) -> None:
    """Take an atom out of an inverse Gram matrix, and move the last atom to its slot."""
    for a in range(last + 1):
        scratch[a] = inverse[slot, a]
    for a in range(last + 1):
        share = scratch[a] / scratch[slot]
        for b in range(last + 1):
            inverse[a, b] -= share * scratch[b]
    for a in range(last + 1):
        inverse[slot, a] = inverse[last, a]
    for a in range(last + 1):
        inverse[a, slot] = inverse[a, last]


@compiled
def _follow(
    gram: np.ndarray,
    starts: np.ndarray,
    size: int,
    target: float,
    max_steps: int,
    solutions: np.ndarray,
    headings: np.ndarray,
) -> None:
    """Lower the weight to ``target`` while atoms enter and leave the support, one at a time.

    ``starts`` holds each signal's correlations, and ``headings`` gets the path's last direction.
    ``inverse`` is the inverse Gram matrix of the support, kept up to date by rank-one changes.
    """
    n_atoms = len(gram)
    inverse, support = np.empty((size, size)), np.zeros(size + 4, np.intp)
    signs, direction, overlaps, mixed = [np.empty(size + 4) for _ in range(4)]
    slopes, free, urgency = [np.zeros(n_atoms) for _ in range(3)]
    bits = urgency.view(np.int64)
    for i in range(len(starts)):
        x, correlations = solutions[i], starts[i]
        for k in range(n_atoms):
            free[k], urgency[k] = 1.0, abs(correlations[k])
        entering, leaving, count = first_largest(bits), -1, 0
        level = first_level = urgency[entering]
        for _ in range(max_steps):
            if level <= target:
                break
            if leaving >= 0:
                count -= 1
                _drop(inverse, leaving, count, mixed)
                x[support[leaving]], free[support[leaving]] = 0.0, 1.0
                support[leaving], signs[leaving] = support[count], signs[count]
                for a in range(count):
                    total = 0.0
                    for b in range(count):
                        total += inverse[a, b] * signs[b]
                    direction[a] = total
            else:
                pivot, sign = gram[entering, entering], np.sign(correlations[entering])
                speed, free[entering] = sign, 0.0
                for a in range(count):
                    overlaps[a], mixed[a] = gram[entering, support[a]], 0.0
                for a in range(count):
                    for b in range(count):
                        mixed[b] += overlaps[a] * inverse[a, b]
                for a in range(count):
                    pivot -= mixed[a] * overlaps[a]
                    speed -= mixed[a] * signs[a]
                if pivot > 1e-11 * gram[entering, entering]:  # else it depends on the support
                    for a in range(count):
                        share = mixed[a] / pivot
                        for b in range(count):
                            inverse[a, b] += share * mixed[b]
                        inverse[a, count] = inverse[count, a] = -share
                        direction[a] -= share * speed
                    inverse[count, count], direction[count] = 1 / pivot, speed / pivot
                    support[count], signs[count] = entering, sign
                    count += 1
            for a in range(count, count + 4):
                support[a], direction[a] = support[0], 0.0
            for a in range(0, max(count, 1), 4):  # four at a time saves passes over the slopes
                p, q, r, s = support[a], support[a + 1], support[a + 2], support[a + 3]
                dp, dq, dr, ds = direction[a], direction[a + 1], direction[a + 2], direction[a + 3]
                keep = 1.0 if a else 0.0
                for k in range(n_atoms):
                    slopes[k] = keep * slopes[k] + (
                        dp * gram[p, k] + dq * gram[q, k] + dr * gram[r, k] + ds * gram[s, k]
                    )
            step, leaving = level - target, -1
            if count < size:
                # One over the step after which an atom's correlation meets the falling level. It
                # can only meet it on the side where it would be if the level fell to zero.
                for k in range(n_atoms):
                    side = 1.0 if correlations[k] > level * slopes[k] else -1.0
                    distance = max(level - side * correlations[k], 1e-14 * level)
                    urgency[k] = max(1 - side * slopes[k], 0.0) * free[k] / distance
                entering = first_largest(bits)
                if urgency[entering] * step > 1:
                    step = 1 / urgency[entering]
            for a in range(count):
                if (x[support[a]] + step * direction[a]) * signs[a] < 0 and direction[a] * signs[
                    a
                ] < 0:
                    step, leaving = -x[support[a]] / direction[a], a
            if level - step <= target + 1e-11 * first_level:  # rounding, not another event
                step = level - target
            for a in range(count):
                x[support[a]] += step * direction[a]
            for k in range(n_atoms):
                correlations[k] -= step * slopes[k]
            level = target if step == level - target else level - step
        for a in range(count):
            headings[i, support[a]] = direction[a]


@compiled
def _solve(
    atoms: np.ndarray,
    gram: np.ndarray,
    data: np.ndarray,
    weight: float,
    max_steps: int,
    solutions: np.ndarray,
    duals: np.ndarray,
) -> tuple[float, float]:
    """Fill in solutions and duals; return the objective and the worst relative violation."""
    headings = np.zeros_like(solutions)
    _follow(gram, np.dot(data, atoms.T), data.shape[1], weight, max_steps, solutions, headings)
    residuals = np.zeros_like(data)
    for i in range(len(data)):
        for k in range(len(atoms)):
            if solutions[i, k] or headings[i, k]:
                for j in range(data.shape[1]):
                    residuals[i, j] += solutions[i, k] * atoms[k, j]
                    duals[i, j] -= headings[i, k] * atoms[k, j]
        for j in range(data.shape[1]):
            residuals[i, j] -= data[i, j]
            if weight:
                duals[i, j] = residuals[i, j]
    slopes = np.dot(duals, atoms.T)
    level, objective, error = weight if weight else 1.0, 0.0, 0.0
    for i in range(len(data)):
        size = gap = steepest = misfit = energy = 0.0
        for k in range(len(atoms)):
            size += level * abs(solutions[i, k])
            gap += level * abs(solutions[i, k]) + solutions[i, k] * slopes[i, k]
            steepest = max(steepest, abs(slopes[i, k]))
        for j in range(data.shape[1]):
            misfit += residuals[i, j] ** 2
            energy += data[i, j] ** 2
        value = size + misfit / 2 if weight else size
        objective += value
        if energy:
            infeasibility = 0.0 if weight else np.sqrt(misfit / energy)
            error = max(error, infeasibility, steepest / level - 1, abs(gap) / max(value, 1e-300))
    return objective, error


class Path(NamedTuple):
    """Solutions and duals as rows, with their total objective and optimality measure."""

    solutions: np.ndarray
    duals: np.ndarray
    objective: float
    error: float


def follow_path(
    atoms: np.ndarray, gram: np.ndarray, data: np.ndarray, weight: float, max_steps: int
) -> Path:
    """Minimise ``weight |x|_1 + |x @ atoms - b|^2 / 2`` for each row b of ``data``.

    A weight of zero gives basis pursuit; ``gram`` is ``atoms @ atoms.T``.
    """
    solutions, duals = np.zeros((len(data), len(atoms))), np.zeros(data.shape)

    def work(part: slice) -> tuple[float, float]:
        return _solve(atoms, gram, data[part], weight, max_steps, solutions[part], duals[part])

    if len(data) <= _CHUNK:
        return Path(solutions, duals, *work(slice(None)))
    objectives, errors = zip(*parallel_map(work, chunks(len(data), _CHUNK)), strict=True)
    return Path(solutions, duals, sum(objectives), max(errors))
