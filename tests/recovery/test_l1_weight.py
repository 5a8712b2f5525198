import pathlib
import re
from functools import partial

import numpy as np
import odl
import pytest
import scipy.linalg
import twins
from odl.applications import tomo
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.noise.poisson import Poisson

IMAGE = twins.photograph()[::2, ::2]
SPACE = odl.uniform_discr([0, 0], [1, 1], IMAGE.shape, dtype="float32")
SENSING = cs.random_sensing(SPACE, 0.5, rng=0)
TV = {"analysis": odl.Gradient(SPACE, pad_mode="symmetric"), "isotropic": True}


def noisy(sigma):
    return SENSING(IMAGE).asarray() + sigma * draw(np.random.default_rng(0), SENSING.range.shape)


@pytest.mark.parametrize(("sigma", "loss"), [(0.01, 0.3), (0.08, 0.3), (0.3, 2.0)])
@pytest.mark.parametrize("reweight", [0, 3])
@pytest.mark.slow
def test_the_weight_is_nearly_the_best(sigma, loss, reweight, rng):
    """Where the noise exceeds the signal, 460 held-out values tell the weight to a factor of 3."""
    image = twins.photograph()
    space = odl.uniform_discr([0, 0], [1, 1], image.shape, dtype="float32")
    sensing = cs.random_sensing(space, 0.5, rng=0)
    data = sensing(image).asarray() + sigma * draw(rng, sensing.range.shape)
    analysis = odl.Gradient(space, pad_mode="symmetric")
    if reweight:
        analysis = cs.DoublySparseTransform(space, np.eye(16), 4, stride=2)
    options = {"analysis": analysis, "reweight": reweight, "isotropic": not reweight, "tol": 0.01}
    result = cs.solve_l1(sensing, data, weight="auto", **options)
    others = [
        cs.solve_l1(sensing, data, weight=factor * result.weight, **options).x
        for factor in (0.25, 0.5, 2, 4)
    ]
    assert twins.psnr(result.x, image) > max(twins.psnr(x, image) for x in others) - loss


@pytest.mark.parametrize("form", ["plain", "analysis", "synthesis"])
def test_each_item_of_a_batch_gets_its_own_weight(form, rng):
    truth = 1.0 * (rng.random((2, 400)) < 0.03) if form == "plain" else IMAGE[[10, 30]].repeat(8, 1)
    truth, noise = truth * [[1], [300]], draw(rng, (2, truth.shape[1] // 2)) * [[0.1], [3]]

    def solve(x, noise, axis):
        space, options = odl.rn(x.shape), {"axes": axis, "stride": 2}
        sensing = cs.random_sensing(space, 0.5, axes=axis, rng=0)
        prior = {
            "plain": {},
            "analysis": {"analysis": 3 * cs.DoublySparseTransform(space, np.eye(4), 4, **options)},
            "synthesis": {
                "synthesis": cs.PatchDictionary(space, scipy.linalg.hadamard(4), axes=axis)
            },
        }[form]
        data = sensing(x).asarray() + noise
        return cs.solve_l1(
            sensing, data, weight="auto", reweight=1, bounds=(-9, None), tol=1e-3, **prior
        )

    together, alone = (
        solve(truth.T, noise, 0),
        [solve(*pair, 0) for pair in zip(truth, noise, strict=True)],
    )
    np.testing.assert_allclose(together.weight.ravel(), [r.weight for r in alone], rtol=1e-3)
    for column, result in zip(together.x.asarray().T, alone, strict=True):
        assert_close(column, result.x, 0.02)


def test_the_weight_on_a_sinogram_of_a_finer_grid_is_nearly_the_best():
    pytest.importorskip("astra")
    fine = odl.uniform_discr([-1, -1], [1, 1], (96, 96), dtype="float32")
    space = odl.uniform_discr([-1, -1], [1, 1], (48, 48), dtype="float32")
    geometry, phantom = tomo.parallel_beam_geometry(space, 20), odl.phantom.shepp_logan(fine, True)
    ray, fine_ray = (tomo.RayTransform(s, geometry, impl="astra_cpu") for s in (space, fine))
    truth = phantom.asarray().reshape(48, 2, 48, 2).mean((1, 3))
    transform = cs.DoublySparseTransform(space, np.eye(9), 3, stride=1)
    solve = partial(
        cs.solve_l1, ray, fine_ray(phantom), analysis=transform, reweight=2, nonnegative=True
    )
    result = solve(weight="auto")
    others = [twins.psnr(solve(weight=f * result.weight).x, truth) for f in (0.25, 0.5, 2, 4)]
    assert twins.psnr(result.x, truth) > max(others) - 0.3


def test_the_choice_has_no_unit_and_can_be_passed_again():
    transform = cs.DoublySparseTransform(SPACE, np.eye(16), 4, stride=2)

    def solve(unit, gain, **options):
        analysis = [gain * transform, TV["analysis"]]
        forward, data = gain * SENSING, gain * unit * noisy(0.05)
        return cs.solve_l1(forward, data, analysis=analysis, isotropic=True, **options)

    result = solve(1.0, 1.0, weight="auto")
    assert_close(solve(1e-9, 1e4, weight="auto").x / 1e-9, result.x, 5e-3)
    options = {"weight": result.weight, "data_weights": result.data_weights, "free_means": True}
    assert_close(solve(1.0, 1.0, **options).x, result.x, 5e-3)


def test_outliers_lose_their_weight_and_dropped_data_may_be_nan():
    data, kept = noisy(0.02), np.arange(SENSING.range.size) % 7 > 0
    clean = cs.solve_l1(SENSING, data, weight="auto", data_weights=kept, **TV)
    data[[5, 500]], data[~kept] = 9, np.nan
    result = cs.solve_l1(SENSING, data, weight="auto", data_weights=kept, **TV)
    assert result.data_weights[[5, 500]].max() < 0.01 and not result.data_weights[~kept].any()
    assert twins.psnr(result.x, IMAGE) > twins.psnr(clean.x, IMAGE) - 0.5


def test_counts_with_a_gain_and_a_background(rng):
    blur = 200 * cs.CirculantOperator.from_psf(SPACE, np.ones((3, 3)) / 9)
    data = 0.5 * rng.poisson(blur(IMAGE).asarray() + 10)
    noise = Poisson(background=10, gain=0.5)
    result = cs.solve_l1(blur, data, weight="auto", noise=noise, bounds=(0, 1), **TV)
    assert twins.psnr(result.x, IMAGE) > twins.psnr((2 * data - 10) / 200, IMAGE) + 1
    assert result.data_weights[IMAGE < 0.1].mean() > 2 * result.data_weights[IMAGE > 0.6].mean()


@pytest.mark.parametrize(("sigma", "error"), [(0, 1e-3), (0.01, 0.15)])
def test_spikes(sigma, error, rng):
    sensing = cs.random_sensing(odl.rn(800), 0.4, rng=0)
    spikes = 1.0 * (rng.random(800) < 0.02)
    data = sensing(spikes).asarray() + sigma * draw(rng, 320)
    assert_close(cs.solve_l1(sensing, data, weight="auto").x, spikes, error)


@pytest.mark.parametrize("is_noise_known", [False, True])
def test_few_measurements_come_near_least_squares_on_the_support(is_noise_known, rng):
    errors = []
    for _ in range(4):
        forward = cs.ToeplitzOperator(odl.rn(256), rng.choice([-1.0, 1.0], 319))
        support, channel = rng.choice(256, 8, replace=False), np.zeros(256)
        channel[support] = draw(rng, 8)
        channel /= np.linalg.norm(channel)
        data, columns = (
            rng.normal(forward(channel).asarray(), 0.03),
            twins.matrix_of(forward)[:, support],
        )
        result = cs.solve_l1(forward, data, weight="auto", noise=0.03 if is_noise_known else None)
        oracle_error = np.linalg.lstsq(columns, data)[0] - channel[support]
        errors.append([np.sum((result.x.asarray() - channel) ** 2), np.sum(oracle_error**2)])
    error, oracle_error = np.sum(errors, axis=0)
    assert error < 2 * oracle_error


def test_empty_data_give_an_empty_image():
    assert not cs.solve_l1(SENSING, SENSING.range.zero(), weight="auto", **TV).x.asarray().any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "best"}, "weight must be one of 'auto'"),
        ({"weight": "auto"}, "at least 16 measurements.*got 9"),
        ({"noise": 0.1}, "noise needs.*auto"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.solve_l1(odl.IdentityOperator(odl.rn(9)), np.ones(9), **options)


def test_the_code_in_the_manual():
    page, scope = pathlib.Path(__file__).parents[2] / "docs/l1.md", {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, scope)
    assert min(cs.psnr(x, scope["image"]) for x in (scope["result"].x, scope["x"])) > 26
