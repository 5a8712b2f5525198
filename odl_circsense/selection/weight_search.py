"""The search for a regularization weight along a path of warm starts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .constants import CONSTANTS
from .validation_split import ValidationSplit, compute_losses


class Trial(NamedTuple):
    """A fit to the training set at one weight, with its standardized validation ``errors``.

    ``error_ratio`` is the training error over the validation error. ``is_overfitted`` means that
    the fit is closer than the stated noise allows.
    """

    weight: float
    state: Any
    errors: np.ndarray
    error_ratio: float = 1.0
    is_overfitted: bool = False
    has_exact_data: bool = False

    @property
    def is_interpolating(self) -> bool:
        """Whether a lower weight would change nothing."""
        return self.error_ratio < CONSTANTS.interpolation_ratio

    @property
    def is_nearly_interpolating(self) -> bool:
        return self.error_ratio < CONSTANTS.near_interpolation_ratio

    @property
    def is_underfitted(self) -> bool:
        """Whether the training errors contain signal: of exact data, or that others lack."""
        if self.has_exact_data:
            return not self.is_interpolating
        return self.error_ratio > CONSTANTS.underfitting_ratio


class WeightPath(NamedTuple):
    """The selected ``weight``, the ``best`` trial, and rows of weight and validation loss.

    ``is_constrained`` means that the lowest loss belongs to an overfitted trial.
    """

    weight: float
    best: Trial
    curve: np.ndarray
    is_constrained: bool = False


def _compute_z_score(reference: Trial, trial: Trial, split: ValidationSplit) -> float:
    increase, standard_error = split.compare_errors(reference.errors, trial.errors)
    return increase / (standard_error + 1e-12)


def _summarize_path(trials: list[Trial], split: ValidationSplit) -> WeightPath:
    """Average the logarithmic weights, each by how well its loss agrees with the lowest."""
    trials = sorted(trials, key=lambda trial: trial.weight)
    scale = min(split.compute_scale(trial.errors) for trial in trials)
    losses = {trial.weight: compute_losses(trial.errors, scale).mean() for trial in trials}
    curve = np.array([*losses.items()])
    if is_constrained := trials[curve[:, 1].argmin()].is_overfitted:
        trials = [trial for trial in trials if not trial.is_overfitted] or trials[-1:]
    trials = [trial for trial in trials if not trial.is_underfitted] or trials[:1]
    best = min(trials, key=lambda trial: losses[trial.weight])
    z_scores = np.clip([_compute_z_score(best, trial, split) for trial in trials], 0, None)
    if (
        trials[0].is_interpolating and z_scores[0] < CONSTANTS.min_z_score
    ):  # No noise is detectable.
        return WeightPath(trials[0].weight, trials[0], curve)
    log_ratios = np.log([trial.weight / best.weight for trial in trials])
    scores = np.exp(CONSTANTS.smoothness_bias * log_ratios - z_scores)
    log_ratio, index = scores @ log_ratios / scores.sum(), int(np.abs(log_ratios).argmin())
    neighbours = slice(index - 1, index + 2)
    if 0 < index < len(trials) - 1 and np.sum(z_scores[neighbours] > CONSTANTS.max_z_score) == 2:
        # A minimum that is narrower than a step lies at the vertex of a parabola.
        curvature, slope, _ = np.polyfit(
            log_ratios[neighbours], [losses[trial.weight] for trial in trials[neighbours]], 2
        )
        log_ratio = -slope / (2 * curvature)
    weight = best.weight * float(np.exp(log_ratio))
    return WeightPath(weight, best, curve, is_constrained)


def search_weight(
    fit: Callable[[float, Any], Trial], first: Trial, split: ValidationSplit, max_steps: int
) -> WeightPath:
    """Lower the weight from that of ``first``; raise it too, unless lowering was clearly better.

    ``fit(weight, state)`` gets the state of the neighbouring trial. A direction ends at a loss that
    is significantly above the lowest, or after steps without an improvement: two down, or four up.
    A fit that nearly interpolates takes double steps down, and goes on until it does.
    """
    trials, path = [first], _summarize_path([first], split)
    for direction in -1, 1:
        last, stalled_count = first, 0
        for _ in range(max_steps):
            if direction < 0 and (last.is_interpolating or path.is_constrained):
                break
            if (
                direction > 0
                and (last.is_underfitted or last.has_exact_data)
                and not last.is_overfitted
            ):
                break
            previous, step_count = path.best, 1 + (direction < 0 and last.is_nearly_interpolating)
            last = fit(last.weight * CONSTANTS.weight_step ** (direction * step_count), last.state)
            trials.append(last)
            path = _summarize_path(trials, split)
            if previous.is_overfitted or previous.is_underfitted:
                continue
            z_score = _compute_z_score(previous, last, split)
            stalled_count = 0 if z_score < -CONSTANTS.min_z_score else stalled_count + step_count
            is_stalled = stalled_count >= 3 + direction and (direction > 0 or step_count == 1)
            if is_stalled or z_score > CONSTANTS.max_z_score:
                break
        if (
            _compute_z_score(path.best, first, split) > CONSTANTS.max_z_score
            and not path.best.is_overfitted
        ):
            break
    return path
