"""`LearnedPrior` in `solve_l1`, in `reconstruct`, in a hand-written loop and in a file."""

import pathlib
import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import odl
import pytest
import scipy.ndimage
import scipy.optimize
import scipy.special
import twins
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.l1.reweighted import bound_squared_norm
from odl_circsense.priors.weight_rule import WeightRule

PRIOR = cs.load_default_prior()
IMAGE = twins.photograph()[::2, ::2]
SPACE = odl.uniform_discr([0, 0], [1, 1], IMAGE.shape)
SENSING = cs.random_sensing(SPACE, 0.4, rng=0)
DATA = SENSING(IMAGE).asarray() + 0.01 * draw(np.random.default_rng(0), SENSING.range.shape)
WEIGHT = 0.002


@cache
def solve_reference():
    return cs.solve_l1(SENSING, DATA, prior=PRIOR, weight=WEIGHT)


def draw_prior(rng, patch_shape, stride, rule_scale=0.3):
    size = np.prod(patch_shape)
    rule = WeightRule._make(rule_scale * draw(rng, s) for s in WeightRule.get_shapes(size, 3))
    matrix = np.eye(size) + np.pad(0.2 * draw(rng, (size - 1, size - 1)), (1, 0))
    return cs.LearnedPrior(matrix, patch_shape, stride, rule._replace(slopes=abs(rule.slopes)))


@settings(max_examples=12)
@given(st.integers(0, 99), st.lists(st.integers(2, 4), min_size=1, max_size=3), st.booleans())
def test_weights_follow_the_documented_formula(seed, sides, is_complex):
    rng, ndim = np.random.default_rng(seed), len(sides)
    prior, image = draw_prior(rng, sides, [1] * ndim), draw(rng, [7] * ndim, is_complex)
    rows = prior.build_transform(odl.cn(image.shape))(image).asarray()
    scale = np.hypot(0.6 * np.sqrt(np.mean(abs(rows[..., 1:]) ** 2)), 0.4)
    c, rule = abs(rows) / scale, prior.rule
    c[..., 0] = 0.4 / scale
    context = scipy.ndimage.uniform_filter(c, 3, mode="nearest", axes=range(ndim))
    hidden = np.log(0.1 + c) @ rule.magnitude_matrix + np.log(0.1 + context) @ rule.context_matrix
    hidden = (hidden + rule.input_bias).clip(0) @ rule.hidden_matrix + rule.hidden_bias
    expected = 4 * scipy.special.expit(hidden.clip(0) @ rule.output_matrix + rule.output_bias)
    patches = twins.transform_matrix(image.shape, np.eye(c.shape[-1]), sides, [1] * ndim)
    factors = (patches @ (1 / patches.sum(0))).reshape(c.shape).mean(-1, keepdims=True)
    expected *= factors / (1 + rule.slopes * c)
    expected[..., 0] = 0
    assert_close(prior.compute_weights(rows, noise=0.4), expected, 1e-9)
    both = prior.compute_weights(np.stack([1e-200 * rows, 1e200 * rows]))
    assert_close(both, np.stack([prior.compute_weights(rows)] * 2), 1e-9)


@pytest.mark.parametrize(("sides", "stride"), [((5,), (1,)), ((3, 4), (1, 2)), ((4, 4), (2, 2))])
def test_the_norm_bound_is_near_the_norm_of_the_dense_matrix(sides, stride, rng):
    transform = draw_prior(rng, sides, stride).build_transform(odl.rn([20] * len(sides)))
    expected = np.linalg.norm(twins.matrix_of(transform), 2) ** 2
    assert (
        0.98 * expected < bound_squared_norm(transform.rows.matrix, sides, stride) < 1.2 * expected
    )


@pytest.mark.parametrize("is_bounded", [False, True])
def test_a_constant_rule_gives_the_minimizer_of_the_convex_problem(is_bounded, rng):
    """SciPy solves the equivalent quadratic program, for an ill-conditioned operator."""
    prior, matrix = draw_prior(rng, (3,), (1,), 0.0), draw(rng, (9, 12)) * np.geomspace(1, 4, 12)
    data, data_weights, forward = (
        5 * draw(rng, 9),
        rng.uniform(0.5, 2, 9),
        odl.MatrixOperator(matrix),
    )
    transform = prior.build_transform(forward.domain)
    rows, weights = (
        twins.matrix_of(transform),
        3 * prior.compute_weights(transform.range.one()).ravel(),
    )
    bounds, identity = (-0.3, 0.2) if is_bounded else (None, None), np.eye(len(rows))
    expected = scipy.optimize.minimize(
        lambda z: weights @ z[12:] + data_weights @ (matrix @ z[:12] - data) ** 2 / 2,
        np.zeros(12 + len(rows)),
        method="SLSQP",
        bounds=[bounds] * 12 + [(0, 99)] * len(rows),
        constraints=scipy.optimize.LinearConstraint(
            np.block([[rows, identity], [-rows, identity]]), 0
        ),
        options={"ftol": 1e-12, "maxiter": 500},
    ).x[:12]
    options = {"data_weights": data_weights, "bounds": bounds, "tol": 1e-7}
    assert_close(cs.solve_l1(forward, data, prior=prior, weight=3.0, **options).x, expected, 1e-3)


def test_the_default_prior_leads_total_variation_and_the_dct():
    result = cs.solve_l1(SENSING, DATA, prior=PRIOR, weight="auto")
    tv = {"analysis": odl.Gradient(SPACE, pad_mode="symmetric"), "isotropic": True, "tol": 0.01}
    dct = {"analysis": cs.DoublySparseTransform(SPACE, np.eye(16), 4, stride=1), "reweight": 3}
    baselines = [cs.solve_l1(SENSING, DATA, weight=w, **tv) for w in (0.001, 0.003)]
    baselines.append(cs.solve_l1(SENSING, DATA, weight="auto", **dct))
    assert result.converged and result.coefficients in PRIOR.build_transform(SPACE).range
    assert twins.psnr(result.x, IMAGE) > max(twins.psnr(b.x, IMAGE) for b in baselines) + 0.5


@pytest.mark.parametrize(("unit", "gain"), [(1e-12, 1.0), (1e9, 1e-6)])
def test_the_result_has_no_unit_and_no_offset(unit, gain):
    data = unit * gain * (DATA + SENSING(np.full(IMAGE.shape, 30.0)).asarray())
    result = cs.solve_l1(gain * SENSING, data, prior=PRIOR, weight=WEIGHT * unit * gain**2)
    assert_close(result.x.asarray() / unit - 30, solve_reference().x, 3e-3)


def test_the_items_of_a_batch_are_separate_problems():
    sensing = cs.CirculantOperator(odl.rn((2, *IMAGE.shape)), SENSING.kernel, SENSING.mask)
    units, images = np.array([1.0, 1e4]), []
    weight = WEIGHT * units.reshape(2, 1, 1, 1)
    result = cs.solve_l1(
        sensing, np.outer(units, DATA), prior=PRIOR, weight=weight, callback=images.append
    )
    for image, unit in zip(result.x.asarray(), units, strict=True):
        assert_close(image / unit, solve_reference().x, 3e-3)
    assert len(images) == result.niter and images[-1] == result.x


def test_exact_data_are_fitted_within_bounds_and_dropped_data_may_be_nan():
    data, is_used = SENSING(IMAGE).asarray(), np.arange(len(DATA)) % 9 > 0
    options = {"data_weights": is_used, "bounds": (IMAGE.min(), IMAGE.max())}
    x = cs.solve_l1(SENSING, np.where(is_used, data, np.nan), prior=PRIOR, **options).x.asarray()
    assert_close(SENSING(x).asarray()[is_used], data[is_used], 2e-3)
    assert IMAGE.min() <= x.min() and x.max() <= IMAGE.max() and twins.psnr(x, IMAGE) > 25


@pytest.mark.parametrize("value", [0.0, 7.0])
@pytest.mark.parametrize("weight", [0.0, 0.1])
def test_a_constant_image_is_recovered(value, weight):
    result = cs.solve_l1(
        SENSING, SENSING(value * SPACE.one()), prior=PRIOR, weight=weight, maxiter=200
    )
    np.testing.assert_allclose(result.x.asarray(), value, atol=1e-3)


def test_a_smooth_phase_costs_little_beside_a_real_image():
    mask = cs.variable_density_mask(IMAGE.shape, 0.3, rng=0)
    phase, scores = np.exp(1j * np.linspace(0, 1.5, len(IMAGE))), []
    for space, truth in (odl.rn(IMAGE.shape), IMAGE), (odl.cn(IMAGE.shape), IMAGE * phase):
        scanner = cs.MaskedFourierTransform(space, mask)
        scores.append(twins.psnr(cs.solve_l1(scanner, scanner(truth), prior=PRIOR).x, truth))
    assert scores[1] > max(scores[0] - 2.5, twins.psnr(scanner.adjoint(scanner(truth)), truth) + 3)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_pytorch_space_keeps_the_iterates_on_its_device(dtype):
    torch, results = pytest.importorskip("torch"), []
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    for options in {}, {"impl": "pytorch", "device": device}:
        space = odl.tensor_space((24, 24), dtype=dtype, **options)
        sensing = cs.random_sensing(space, 0.5, rng=0)
        results.append(cs.solve_l1(sensing, sensing(IMAGE[:24, :24]), prior=PRIOR, weight=WEIGHT))
    weights = PRIOR.compute_weights(results[1].coefficients)
    assert results[1].x.data.device == weights.device == torch.device(device)
    assert_close(results[1].x.data.numpy(force=True), results[0].x, 5e-3)


def test_reconstruct_takes_a_prior_or_a_dictionary():
    patches = cs.sample_patches(twins.training_images(), 6, 3000, rng=0)
    atoms = cs.learn_dictionary(patches, 72, 4, maxiter=10, rng=0).atoms
    baseline = twins.psnr(cs.reconstruct(SENSING, DATA, prior="tv").x, IMAGE)
    for prior, lead in (PRIOR, 0.0), (cs.PatchDictionary(SPACE, atoms, stride=1), -1.2):
        assert twins.psnr(cs.reconstruct(SENSING, DATA, prior=prior).x, IMAGE) > baseline + lead


def test_a_prior_survives_a_file_and_a_pickle(tmp_path, rng):
    prior, path = draw_prior(rng, (2, 3), (1, 3)), tmp_path / "prior.npz"
    cs.save(path, prior)
    coefficients = prior.build_transform(SPACE)(IMAGE)
    for copy in cs.load(path), pickle.loads(pickle.dumps(prior)):
        assert (
            copy.build_transform(SPACE)(IMAGE).asarray().tolist() == coefficients.asarray().tolist()
        )
        assert_close(copy.compute_weights(coefficients), prior.compute_weights(coefficients), 0)
    np.savez(path, **dict(np.load(path)) | {"slopes": np.ones(2)})
    with pytest.raises(ValueError, match=r"slopes must have shape \(6,\)"):
        cs.load(path)


def test_the_default_prior_is_small_and_needs_no_pytorch():
    package = pathlib.Path(cs.__file__).parent
    assert (package / "priors/default_prior.npz").stat().st_size < 200_000
    script = """
import sys
from importlib.machinery import PathFinder
class FinderWithoutTorch(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name == "torch" else super().find_spec(name, *arguments)
sys.meta_path[sys.meta_path.index(PathFinder)] = FinderWithoutTorch
import numpy, odl_circsense as cs
assert cs.denoise_image(numpy.eye(16), noise=0.1, prior=cs.load_default_prior())[8, 8] > 0.5
try:
    cs.learn_prior(numpy.eye(16))
except ImportError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=package.parent, text=True)
    assert "learn_prior needs PyTorch" in output


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prior": "tv"}, TypeError, "prior must be a LearnedPrior"),
        ({"reweight": 2}, ValueError, "reweight must be omitted with prior"),
        ({"analysis": odl.Gradient(SPACE)}, ValueError, "analysis must be omitted with prior"),
        ({"weight": -1.0}, ValueError, "weight must not be negative"),
    ],
)
def test_invalid_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        cs.solve_l1(SENSING, DATA, **{"prior": PRIOR} | options)


def test_invalid_shapes_are_named():
    with pytest.raises(ValueError, match="prior must have at most 1 axes"):
        PRIOR.build_transform(odl.rn(30))
    with pytest.raises(ValueError, match="prior must give a patch that fits"):
        PRIOR.build_transform(odl.rn((30, 2)))
    with pytest.raises(ValueError, match="coefficients must come from build_transform"):
        PRIOR.compute_weights(IMAGE)
    with pytest.raises(ValueError, match="prior must have patches of at most 1 axes"):
        cs.reconstruct(odl.IdentityOperator(odl.rn(200)), np.arange(200.0), prior=PRIOR)


def test_a_problem_beyond_the_memory_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("odl_circsense.l1.model._ARRAY_COUNT", 10**12)
    with pytest.raises(MemoryError, match=r"solve_l1 with 48,400 coefficients needs about .* GB"):
        cs.solve_l1(SENSING, DATA, prior=PRIOR, callback=pytest.fail)
