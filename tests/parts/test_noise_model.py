"""Noise estimates and likelihoods, on residuals of known variances and against SciPy."""

import numpy as np
import pytest
import scipy.stats

from odl_circsense.noise import estimation
from odl_circsense.noise.correlated import DetectorLayout
from odl_circsense.noise.likelihood import PoissonLikelihood
from odl_circsense.noise.stabilization import VarianceStabilizer

COUNT = 20_000
ONES = np.ones(COUNT)


def build_likelihood(counts, gain=3.0, background=2.0):
    data, ones = (counts - background) / gain, np.ones(len(counts))
    return PoissonLikelihood(data, gain * ones, background * ones, ones, ones, 1.0, 1e-9)


@pytest.mark.parametrize("floor", [0.0, 300.0])
def test_a_variance_floor_is_found_only_where_the_errors_have_one(floor, rng):
    stated = 10 ** rng.uniform(0, 4, COUNT)
    errors = 0.1 * np.sqrt(stated + floor) * rng.normal(size=COUNT)
    assert estimation.estimate_variance_floor(errors, stated, ONES == 0) == pytest.approx(
        floor, rel=0.3
    )


def test_each_channel_gets_its_variance(rng):
    labels, scales = np.arange(COUNT) // 5000, np.array([1, 1, 6, 1])
    errors = scales[labels] * rng.normal(size=COUNT)
    variances = estimation.estimate_channel_variances(errors, labels, 4)
    np.testing.assert_allclose(np.sqrt(variances / variances[0]), scales, rtol=0.2)


@pytest.mark.parametrize("clipped_fraction", [0.7, 1.0])
def test_a_clipped_channel_gets_no_higher_weight(clipped_fraction, rng):
    labels, errors = np.arange(COUNT) % 3, rng.normal(size=COUNT)
    clipped_mask = (labels == 0) & (rng.random(COUNT) < clipped_fraction)
    mask = ~estimation.find_clipped_values(np.where(clipped_mask, 9, errors), labels)
    variances = estimation.estimate_channel_variances(
        (errors * ~clipped_mask)[mask], labels[mask], 3
    )
    np.testing.assert_allclose(np.sqrt(variances), 1, rtol=0.15)


@pytest.mark.parametrize("offset_std", [0.0, 0.7])
def test_the_variance_of_detector_offsets_is_estimated(offset_std, rng):
    labels = np.arange(COUNT) % 401
    residual = 3 * (rng.normal(size=COUNT) + offset_std * rng.normal(size=401)[labels])
    variance = DetectorLayout(labels, (401,)).estimate_offset_variance(residual, ONES)
    assert variance == pytest.approx(offset_std**2, rel=0.25, abs=0.01)


def test_read_noise_is_estimated_from_negative_values(rng):
    data = np.append(rng.normal(0, 2.5, COUNT), rng.poisson(500, COUNT))
    assert estimation.estimate_read_noise(data) == pytest.approx(2.5, rel=0.03)


def test_the_poisson_loss_and_gradient_are_those_of_scipy(rng):
    first, second = rng.uniform(0.1, 30, (2, 50))
    counts = rng.poisson(3 * first + 2)
    likelihood = build_likelihood(counts)

    def compute_losses(prediction):
        return -scipy.stats.poisson.logpmf(counts, 3 * prediction + 2)

    difference = likelihood.compute_loss(second) - likelihood.compute_loss(first)
    assert difference == pytest.approx(sum(compute_losses(second) - compute_losses(first)), 1e-5)
    precision, residual = likelihood.linearize_loss(second)
    gradient = (compute_losses(second + 1e-5) - compute_losses(second - 1e-5)) / 2e-5
    np.testing.assert_allclose(-precision.apply(residual), gradient, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("mean", [0.3, 40.0])
def test_thinning_gives_independent_poisson_samples(mean, rng):
    parts = build_likelihood(rng.poisson(mean, COUNT), background=0.1).thin_counts(0.2, rng)
    for part, fraction in zip(parts, (0.8, 0.2), strict=True):
        assert [part.counts.mean(), part.counts.var()] == pytest.approx([fraction * mean] * 2, 0.1)
    assert abs(np.corrcoef(parts[0].counts, parts[1].counts)[0, 1]) < 0.03


def test_the_stabilizer_equalizes_photon_noise(rng):
    stabilizer = VarianceStabilizer(3 / 8)
    counts = rng.poisson([[10], [1e3], [1e7]], (3, COUNT)).astype(float)
    encoded = stabilizer.encode_image(counts)
    np.testing.assert_allclose(encoded.std(axis=1), encoded[1].std(), rtol=0.03)
    np.testing.assert_allclose(stabilizer.decode_image(encoded), counts, 1e-9, 1e-9)
