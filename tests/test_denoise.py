"""`denoise_image`, beside scikit-image and scikit-learn."""

from functools import cache

import numpy as np
import odl
import pytest
import skimage.restoration
import twins
from sklearn.linear_model import orthogonal_mp
from twins import assert_close, draw

import odl_circsense as cs

IMAGE, NOISE = twins.photograph(), 0.1
NOISY = IMAGE + NOISE * draw(np.random.default_rng(0), IMAGE.shape)
SPACE = odl.rn(IMAGE.shape)


@cache
def build_prior(name):
    if name == "dictionary":
        patches = cs.sample_patches(twins.training_images(), 8, 4000, rng=0)
        return cs.PatchDictionary(
            SPACE, cs.learn_dictionary(patches, 128, 4, maxiter=8, rng=0).atoms
        )
    priors = {
        "learned": cs.load_default_prior(),
        "transform": cs.DoublySparseTransform(SPACE, np.eye(36), 6),
    }
    return priors.get(name)


@pytest.mark.parametrize(
    ("name", "lead"),
    [("default", 0.8), ("learned", 0.8), ("dictionary", -0.3), ("transform", -0.3)],
)
def test_each_prior_beside_the_best_total_variation_and_in_any_unit(name, lead):
    baselines = (skimage.restoration.denoise_tv_chambolle(NOISY, w) for w in (0.06, 0.08, 0.1))
    denoised = cs.denoise_image(NOISY, noise=NOISE, prior=build_prior(name))
    assert twins.psnr(denoised, IMAGE) > max(twins.psnr(x, IMAGE) for x in baselines) + lead
    scaled = cs.denoise_image(1e-25 * (NOISY + 50), noise=1e-25 * NOISE, prior=build_prior(name))
    assert_close(1e25 * scaled - 50, denoised, 2e-3)


def test_a_dictionary_matches_a_loop_over_scikit_learns_omp(rng):
    atoms, signal = draw(rng, (12, 6)), draw(rng, 20)
    units = atoms - atoms.mean(axis=1, keepdims=True)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    total, weights = np.zeros(20), np.zeros(20)
    for start in range(15):
        patch = signal[start : start + 6]
        code = orthogonal_mp(units.T, patch - patch.mean(), tol=6 * (1.08 * 0.2) ** 2)
        total[start : start + 6] += (code @ units + patch.mean()) / (1 + np.count_nonzero(code))
        weights[start : start + 6] += 1 / (1 + np.count_nonzero(code))
    dictionary = cs.PatchDictionary(odl.rn(20), atoms, stride=1)
    assert_close(cs.denoise_image(signal, noise=0.2, prior=dictionary), total / weights, 1e-5)
    functional = cs.functionals.PatchPrior(dictionary, (3 * 0.2 / 1.5) ** 1.5)
    assert_close(functional.proximal(1.0)(signal), total / weights, 1e-9)
    assert functional(4 * signal + 1) == pytest.approx(2 * functional(signal))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((900,), "float64"),
        ((40, 40, 3), "float32"),
        ((40, 40), "complex64"),
        ((14,) * 3, "float32"),
    ],
)
def test_any_image_keeps_its_dtype_and_has_its_noise_estimated(shape, dtype, rng):
    image = np.cos(np.indices(shape).sum(0) / 9).astype(dtype)
    noisy = (image + 0.2 * draw(rng, shape, "complex" in dtype)).astype(dtype)
    denoised = cs.denoise_image(noisy)
    assert denoised.dtype == dtype and twins.psnr(denoised, image) > twins.psnr(noisy, image) + 7


def test_strips_leave_no_seam(monkeypatch):
    noisy, prior = np.tile(NOISY[:32], 4), cs.load_default_prior()
    expected = cs.denoise_image(noisy, noise=NOISE, prior=prior)
    monkeypatch.setattr("odl_circsense.applications.denoise._STRIP_SIZE", 1)
    assert 0 < abs(cs.denoise_image(noisy, noise=NOISE, prior=prior) - expected).max() < 0.3 * NOISE


def test_the_result_is_of_the_kind_of_the_argument():
    noisy, space = NOISY[:24, :24], odl.uniform_discr([0, 0], [1, 1], (24, 24))
    expected = cs.denoise_image(noisy, noise=NOISE)
    assert cs.denoise_image(space.element(noisy), noise=NOISE) == space.element(expected)
    torch = pytest.importorskip("torch")
    assert cs.denoise_image(torch.tensor(noisy), noise=NOISE).equal(torch.tensor(expected))


def test_an_image_without_noise_is_unchanged():
    assert_close(cs.denoise_image(NOISY, noise=0), NOISY, 0)
    assert_close(cs.denoise_image(np.full((20, 20), 3, "uint8")), np.full((20, 20), 3.0), 0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"noise": -1.0}, ValueError, "noise must be in"),
        ({"image": np.eye(9)}, ValueError, "noise must be given"),
        ({"image": [1.0, np.nan]}, ValueError, "image must be finite"),
        ({"prior": "tv"}, TypeError, "prior must be a LearnedPrior or"),
        ({"prior": cs.DoublySparseTransform(odl.rn(9), np.eye(3), 3)}, ValueError, "of shape"),
    ],
)
def test_invalid_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        cs.denoise_image(**{"image": NOISY} | options)
