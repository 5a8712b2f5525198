import numpy as np
import odl
import pytest
import scipy.fft
import scipy.optimize
import scipy.special
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.functionals import (
    Box,
    DataFit,
    Equality,
    GroupL1Norm,
    HuberFit,
    L1Norm,
    NonNegative,
    PoissonFit,
)
from odl_circsense.functionals.convex import QuadratureL1Norm

BUILDERS = {
    "l1": lambda space, rng: L1Norm(space, rng.random(space.shape)),
    "fit": lambda space, rng: DataFit(space, draw(rng, space.shape), rng.random(space.shape)),
    "equality": lambda space, rng: Equality(space, draw(rng, space.shape)),
    "huber": lambda space, rng: HuberFit(space, draw(rng, space.shape), 2, rng.random(space.shape)),
    "nonnegative": lambda space, rng: NonNegative(space),
    "box": lambda space, rng: Box(space, [-np.inf, 0, 1], 1),
    "poisson": lambda space, rng: PoissonFit(space, rng.poisson(1.5, space.shape), [0, 0.5, 2]),
}


@pytest.mark.parametrize("weighting", twins.WEIGHTINGS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float64") for name in BUILDERS]
    + [(name, "complex128") for name in list(BUILDERS)[:4]],
)
def test_proximals_obey_moreau_and_fenchel(name, dtype, weighting, rng):
    space = twins.make_space((4, 3), dtype, weighting)
    functional = BUILDERS[name](space, rng)
    x = space.element(3 * draw(rng, space.shape, space.is_complex))
    point = functional.proximal(0.3)(x)
    slope = functional.convex_conj.proximal(1 / 0.3)(x / 0.3)
    assert_close(point + 0.3 * slope, x)
    total = functional(point) + functional.convex_conj(slope)
    assert total == pytest.approx(np.real(point.inner(slope)), abs=1e-9)
    functional.proximal(0.3)(x, out=x)
    assert_close(x, point)


def test_values_are_plain_sums():
    space = odl.uniform_discr(0, 0.1, 2, dtype=complex)
    assert L1Norm(space, [1, 2])([3 + 4j, -1]) == 7
    assert DataFit(space, [1j, 0])([0, 2]) == 2.5
    assert (2 * L1Norm(space))(space.one()) == 4


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("solver", ["pdhg", "douglas_rachford_pd", "admm_linearized"])
def test_hand_written_solver_calls_agree_with_solve_l1(solver, dtype, rng):
    space = twins.make_space((12,), dtype)
    sensing = cs.random_sensing(space, 0.75, rng=0)
    data = draw(rng, 9, space.is_complex)
    f, g, x = L1Norm(space, 0.2), DataFit(sensing.range, data), space.zero()
    tau = 0.95 / sensing.norm() ** 2
    if solver == "pdhg":
        odl.solvers.pdhg(x, f, g, sensing, 400, tau=tau, sigma=1.0)
    elif solver == "douglas_rachford_pd":
        odl.solvers.douglas_rachford_pd(x, f, [g], [sensing], 400, tau=2 * tau, sigma=[1.0])
    else:
        odl.solvers.admm_linearized(x, f, g, sensing, tau, 1.0, 400)
    assert_close(x, cs.solve_l1(sensing, data, weight=0.2, tol=1e-9).x, 1e-4)


def test_patch_prior_proximal_is_near_the_minimiser_away_from_its_threshold():
    space = odl.uniform_discr(0, 3, 2)
    prior = cs.functionals.PatchPrior(cs.DoublySparseTransform(space, 3 * np.eye(2), 2), 0.4)
    spreads = np.r_[0, np.linspace(-4, 4, 80001)]
    candidates = 5 + np.outer(spreads, [1, -1]) / 2**0.5
    for spread, error in (0.1, 2e-4), (-0.2, 0.005), (1.0, 0.04), (-3.0, 0.04):
        x = 5 + spread * np.array([1, -1]) / 2**0.5
        costs = 0.7 * 0.4 * np.abs(spreads) ** 0.5 + 1.5 * ((candidates - x) ** 2).sum(axis=1) / 2
        best = candidates[costs.argmin()]
        np.testing.assert_allclose(prior.proximal(0.7)(x).asarray(), best, atol=error, rtol=0)
        assert prior(best) == pytest.approx(0.4 * abs(spreads[costs.argmin()]) ** 0.5, abs=1e-7)


@pytest.mark.parametrize("complex_", [False, True])
def test_patch_prior_proximal_matches_a_loop_over_patches(complex_, rng):
    x, threshold = draw(rng, 9, complex_), 1.5 * 0.3 ** (2 / 3)
    total, weights = np.zeros_like(x), np.zeros(9)
    for first in range(6):
        codes = scipy.fft.dct(x[first : first + 4], norm="ortho")
        gains = np.abs(codes[1:]) ** 4 / (np.abs(codes[1:]) ** 4 + threshold**4)
        weight = 1 / (0.1 + gains @ gains)
        total[first : first + 4] += weight * scipy.fft.idct(codes * np.r_[1, gains], norm="ortho")
        weights[first : first + 4] += weight
    transform = cs.DoublySparseTransform(odl.tensor_space(9, x.dtype), np.eye(4), 4, stride=1)
    assert_close(cs.functionals.PatchPrior(transform, 0.3).proximal(1.0)(x), total / weights, 1e-7)
    assert_close(cs.functionals.PatchPrior(transform, 0.0).proximal(1.0)(x), x)


def test_the_quadrature_norm_is_a_real_one_in_turned_coordinates(rng):
    x, weight = draw(rng, (5, 3), True), rng.random((5, 3, 2))
    phases = np.exp(1j * draw(rng, (5, 1)))
    norm, parts = (
        QuadratureL1Norm(odl.cn((5, 3)), weight, phases),
        (x / phases)[..., None].view(float),
    )
    assert norm(x) == pytest.approx((weight * np.abs(parts)).sum())
    shrunk = np.sign(parts) * np.maximum(np.abs(parts) - 0.7 * weight, 0)
    assert_close(norm.proximal(0.7)(x), shrunk @ [1, 1j] * phases)


def test_reweighting_treats_the_items_of_a_batch_apart(rng):
    items = draw(rng, (3, 6, 4)) ** 3 * np.reshape([1e6, 0, 1], (3, 1, 1))
    alone = np.array([cs.functionals.reweighting(item) for item in items])
    assert_close(cs.functionals.reweighting(items, batch=0), alone)
    assert_close(alone[1], np.ones((6, 4)))


@pytest.mark.parametrize("weighting", ["none", "array"])
def test_patch_prior_denoises(weighting, rng):
    image = twins.photograph()
    space = twins.make_space(image.shape, weighting=weighting)
    prior = cs.functionals.PatchPrior(
        cs.DoublySparseTransform(space, np.eye(64), 8, stride=2), 0.02
    )
    x = space.element(image + 0.05 * draw(rng, image.shape))
    before, value = twins.psnr(x, image), prior(x)
    prior.proximal(1.0)(x, out=x)
    assert twins.psnr(x, image) > before + 3 and prior(x) < value


def test_the_gradient_of_the_data_fit_gives_its_slope(rng):
    space = twins.make_space((4, 3), weighting="nodes")
    fit = BUILDERS["fit"](space, rng)
    x, direction = (space.element(draw(rng, space.shape)) for _ in range(2))
    slope = (fit(x + direction) - fit(x - direction)) / 2
    assert fit.gradient(x).inner(direction) == pytest.approx(slope)
    change = fit.gradient(x + direction) - fit.gradient(x)
    assert change.norm() <= fit.grad_lipschitz * direction.norm()


@pytest.mark.parametrize("dtype", twins.DTYPES)
def test_proximals_keep_nan(dtype):
    space = odl.tensor_space(2, dtype=dtype)
    for functional in L1Norm(space, 0.5), L1Norm(space, 0.5).convex_conj:
        with np.errstate(invalid="ignore"):
            point = functional.proximal(1.0)(space.element(np.array([np.nan, 2], dtype)))
        assert np.isnan(point.asarray()).tolist() == [True, False]


def test_nan_is_ignored_where_the_weight_is_zero():
    assert DataFit(odl.rn(2), [np.nan, 1], [0, 1])([5, 3]) == 2
    with pytest.raises(ValueError, match="data must be finite"):
        DataFit(odl.rn(2), [np.nan, 1], [1, 0])


@given(st.floats(-20, 20), st.integers(0, 9), st.floats(0.01, 3), st.floats(0.1, 5), st.booleans())
def test_data_terms_match_scipy(x, count, option, step, poisson):
    if poisson:
        fit, low = PoissonFit(odl.rn(1), [count], option), -option
    else:
        fit, low = HuberFit(odl.rn(1), [count], option, 3), -30

    def value(z):
        if poisson:
            return scipy.special.kl_div(count, z + option)
        return 3 * scipy.special.huber(option, z - count)

    best = scipy.optimize.fminbound(
        lambda z: step * value(z) + (z - x) ** 2 / 2, low, 30, xtol=1e-9
    )
    assert fit.proximal(step)([x]).asarray()[0] == pytest.approx(best, abs=1e-5)
    assert fit([abs(x)]) == pytest.approx(value(abs(x)), abs=1e-12)


def test_group_norm_is_odls_on_unit_cells_and_takes_complex_fields(rng):
    space = odl.uniform_discr([0, 0], [4, 3], (4, 3)) ** 2
    ours, theirs = GroupL1Norm(space, 0.7), 0.7 * odl.functionals.GroupL1Norm(space)
    values = draw(rng, (2, 4, 3))
    x = space.element(list(values))
    assert ours(x) == pytest.approx(theirs(x))
    assert_close(ours.proximal(1.5)(x), theirs.proximal(1.5)(x))
    assert_close(ours.convex_conj.proximal(1.5)(x), theirs.convex_conj.proximal(1.5)(x), 1e-9)
    turned = GroupL1Norm(space.complex_space, 0.7).proximal(1.5)(1j * values)
    assert_close(turned, 1j * ours.proximal(1.5)(x).asarray())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Box(odl.rn(2), 1, [0, 2]), "bounds.*1 without"),
        (lambda: Box(odl.rn(2), np.nan), "bounds.*without"),
        (lambda: Box(odl.cn(2), 0), "real space"),
        (lambda: PoissonFit(odl.rn(2), [1, -1]), "counts must not be negative"),
        (lambda: GroupL1Norm(odl.rn(2)), "power space"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_weight_of_zero_beside_subnormal_squares():
    space = odl.cn(64, dtype="complex64")
    x, norm = np.full(64, 1e-21 + 1e-21j), L1Norm(space, 0.0)
    assert_close(norm.proximal(1.0)(x), x, 1e-6)
    assert not norm.convex_conj.proximal(1.0)(x).asarray().any()


@given(st.integers(0, 999), st.booleans(), st.sampled_from([1e-15, 1.0, 1e12]))
def test_reweighting_spares_the_large_keeps_the_norm_and_knows_no_unit(seed, patches, unit):
    coefficients = draw(np.random.default_rng(seed), (6, 4), True) ** 3
    factors, sizes = cs.functionals.reweighting(coefficients, patches=patches), abs(coefficients)
    assert (factors * sizes).sum() == pytest.approx(sizes.sum())
    assert factors.flat[sizes.argmax()] < factors.max()
    scaled = (unit * coefficients).astype("complex64")
    assert_close(cs.functionals.reweighting(scaled, patches=patches), factors, 1e-5)


def test_the_gradient_of_the_poisson_fit_matches_finite_differences(rng):
    space, counts = twins.make_space((4, 3), weighting="nodes"), rng.poisson(1.0, (4, 3))
    fit = cs.functionals.PoissonFit(space, counts, background=0.5)
    x, direction = space.element(rng.uniform(1, 2, (4, 3))), space.element(draw(rng, (4, 3)))
    expected = (fit(x + 1e-6 * direction) - fit(x - 1e-6 * direction)) / 2e-6
    assert fit.gradient(x).inner(direction) == pytest.approx(expected, rel=1e-6)
    with pytest.raises(ValueError, match=r"needs x \+ background > 0"):
        fit.gradient(-1 * x)


def test_odls_gradient_descent_finds_the_mean_count():
    spread, counts = odl.MatrixOperator(np.ones((4, 1))), [0, 3, 4, 9]
    x = spread.domain.one()
    fit = cs.functionals.PoissonFit(spread.range, counts, background=1) * spread
    odl.solvers.steepest_descent(fit, x, line_search=0.3, maxiter=100)
    assert x.asarray()[0] == pytest.approx(np.mean(counts) - 1)


def test_patch_prior_ignores_the_autograd_graph_of_a_transform(rng):
    torch = pytest.importorskip("torch")
    space, matrix = odl.rn(9, impl="pytorch"), np.eye(3) + 0.1 * draw(rng, (3, 3))
    x = draw(rng, 9)
    expected, actual = (
        cs.functionals.PatchPrior(cs.DoublySparseTransform(space, values, 3, stride=1), 0.3)
        for values in (matrix, torch.tensor(matrix, requires_grad=True))
    )
    assert actual(x) == expected(x)
    assert_close(actual.proximal(1.0)(x).data.numpy(), expected.proximal(1.0)(x).data.numpy())
