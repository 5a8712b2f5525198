"""The weight search and the comparison of candidates, on estimators with known optima."""

import numpy as np
import pytest

from odl_circsense.selection.candidates import estimate_blend_weight
from odl_circsense.selection.reference import select_reference_index
from odl_circsense.selection.validation_split import hold_out_blocks
from odl_circsense.selection.weight_search import Trial, search_weight

SPLIT = hold_out_blocks(list(np.indices((150, 150)).reshape(2, -1) // 3), np.zeros(150**2, bool))
COUNT = len(SPLIT.indices)


def test_the_standard_error_is_the_deviation_between_draws(rng):
    draws = rng.normal(size=(200, 3, COUNT))
    changes, errors = np.transpose(
        [
            SPLIT.compare_errors(noise + first / 2, noise + second / 2)
            for noise, first, second in draws
        ]
    )
    assert changes.std() == pytest.approx(errors.mean(), rel=0.15)
    assert abs(changes.mean()) < errors.mean() / 3


@pytest.mark.parametrize("initial_weight", [1e-3, 1.0, 300.0])
def test_the_search_finds_the_wiener_weight(initial_weight, rng):
    signal, training_noise, validation_noise = rng.normal(0, [[1], [0.7], [0.7]], (3, COUNT))

    def fit_ridge(weight, _):
        estimate = (signal + training_noise) / (1 + weight)
        return Trial(weight, None, signal + validation_noise - estimate)

    path = search_weight(fit_ridge, fit_ridge(initial_weight, None), SPLIT, 16)
    assert abs(np.log(path.weight / 0.49)) < np.log(1.7)


@pytest.mark.parametrize(("candidate_std", "expected"), [(1, 0.5), (0.7, 0.67), (5, 0), (0.2, 1)])
def test_the_blend_follows_the_inverse_variances(candidate_std, expected, rng):
    incumbent, candidate = rng.normal(0, [[1], [candidate_std]], (2, COUNT))
    weight = estimate_blend_weight(SPLIT, incumbent, candidate, 0.0)
    assert weight == pytest.approx(expected, abs=0.04)


def test_the_reference_is_typical_of_the_slices_with_signal():
    assert select_reference_index([0, 0.1, 0.1, 0.1, 7, 9, 8, -1]) == 6
