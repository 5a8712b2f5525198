import numpy as np
import odl
import pytest
import scipy.optimize
import twins
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.operators.conditioning import estimate_norm
from odl_circsense.operators.foreign import as_matrix


def highs(matrix, data, analysis=None, nonnegative=False):
    """Return the least ``|analysis x|_1`` with ``matrix x = data``."""
    if np.iscomplexobj(matrix):
        matrix, data = np.vstack([matrix.real, matrix.imag]), np.r_[data.real, data.imag]
    analysis = np.eye(matrix.shape[1]) if analysis is None else analysis
    rows, columns = analysis.shape
    return scipy.optimize.linprog(
        np.r_[np.zeros(columns), np.ones(rows)],
        np.block([[analysis, -np.eye(rows)], [-analysis, -np.eye(rows)]]),
        np.zeros(2 * rows),
        np.hstack([matrix, np.zeros((len(matrix), rows))]),
        data,
        [(0 if nonnegative else None, None)] * columns + [(0, None)] * rows,
        method="highs",
    ).fun


def proximal_gradient(matrix, data, weight):
    step, x = np.linalg.norm(matrix, 2) ** -2, np.zeros(matrix.shape[1], matrix.dtype)
    for _ in range(20000):
        x = x - step * matrix.conj().T @ (matrix @ x - data)
        x *= np.maximum(1 - step * weight / np.maximum(np.abs(x), 1e-300), 0)
    return x


def small_problem(rng, weighting="cells", complex_kernel=False):
    space = twins.make_space((9, 7), weighting=weighting)
    kernel, mask = draw(rng, space.shape, complex_kernel), cs.random_mask(space.shape, 0.4, rng=rng)
    sensing = cs.CirculantOperator(space, kernel, mask, normalize=True)
    return sensing, twins.matrix_of(sensing), sensing(rng.random(space.shape)).asarray()


@pytest.mark.parametrize("route", ["path", "pdhg"])
@pytest.mark.parametrize("weighting", twins.WEIGHTINGS)
@pytest.mark.parametrize("complex_kernel", [False, True])
def test_basis_pursuit_matches_highs(route, weighting, complex_kernel, rng):
    sensing, matrix, data = small_problem(rng, weighting, complex_kernel)
    dictionary = cs.PatchDictionary(sensing.domain, draw(rng, (20, 4, 3)))
    start = None if route == "path" else dictionary.domain.zero()
    result = cs.solve_l1(sensing, data, synthesis=dictionary, init=start)
    optimum = highs(matrix @ twins.matrix_of(dictionary), data)
    assert np.abs(result.coefficients.asarray()).sum() == pytest.approx(optimum, rel=1e-4)
    assert result.history[-1] == pytest.approx(optimum, rel=1e-4)
    assert_close(sensing(result.x), data, 1e-3)
    assert_close(dictionary(result.coefficients), result.x)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("name", ["transform", "gradient"])
def test_analysis_form_matches_highs(name, nonnegative, rng):
    sensing, matrix, data = small_problem(rng, "nodes")
    if name == "transform":
        analysis = cs.DoublySparseTransform(
            sensing.domain, np.eye(9) + draw(rng, (9, 9)) / 9, 3, stride=2
        )
        rows = twins.matrix_of(analysis)
    else:
        sensing = cs.CirculantOperator(
            twins.make_space((9, 7)), sensing.kernel, sensing.mask, normalize=True
        )
        analysis = odl.Gradient(sensing.domain)
        rows = np.vstack(
            [twins.matrix_of(odl.PartialDerivative(sensing.domain, i)) for i in (0, 1)]
        )
    result = cs.solve_l1(sensing, data, analysis=analysis, nonnegative=nonnegative)
    value = np.abs(rows @ result.x.asarray().ravel()).sum()
    assert value == pytest.approx(highs(matrix, data, rows, nonnegative), rel=1e-3)
    assert result.coefficients in analysis.range
    assert not nonnegative or result.x.asarray().min() >= 0


@given(st.integers(0, 999), st.integers(2, 20), st.integers(2, 40), st.floats(0.01, 1.2))
def test_small_lasso_matches_scikit_learn(seed, rows, columns, share):
    rng = np.random.default_rng(seed)
    matrix, data = draw(rng, (rows, columns)), draw(rng, rows)
    weight = share * np.abs(matrix.T @ data).max()
    lasso = Lasso(weight / rows, fit_intercept=False, tol=1e-13, max_iter=10**6).fit(matrix, data)
    x = cs.solve_l1(odl.MatrixOperator(matrix), data, weight=weight).x.asarray()
    np.testing.assert_allclose(x, lasso.coef_, atol=1e-6)


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("free", [0, 3])
def test_arrays_of_weights(complex_, free, rng):
    matrix, data = draw(rng, (15, 25), complex_), draw(rng, 15, complex_)
    weight, trust = rng.random(25) + 0.5, rng.random(15) * (np.arange(15) > 1)
    weight[:free] = 0
    result = cs.solve_l1(
        odl.MatrixOperator(matrix), data, weight=weight, data_weights=trust, tol=1e-9
    )
    roots = np.sqrt(trust)
    assert_close(result.x, proximal_gradient(roots[:, None] * matrix, roots * data, weight), 1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_image_scale_default_is_within_a_thousandth(dtype):
    image = twins.photograph(48)
    space = twins.make_space(image.shape, dtype)
    atoms = cs.learn_dictionary(cs.sample_patches(image, 4, 500, rng=0), 48, 3, rng=0).atoms
    dictionary, sensing = cs.PatchDictionary(space, atoms), cs.random_sensing(space, 0.3, rng=0)
    data = sensing(image).asarray()
    result = cs.solve_l1(sensing, data, synthesis=dictionary, weight=0.01)
    assert result.x.dtype == dtype

    def objective(c):
        return 0.01 * np.abs(c).sum() + np.sum((sensing(dictionary(c)).asarray() - data) ** 2) / 2

    both, c = sensing * dictionary, np.zeros(dictionary.domain.shape)
    ahead, step = c, (sensing.norm() * dictionary.norm()) ** -2
    for k in range(3000):  # FISTA
        moved = ahead - step * both.adjoint(both(ahead).asarray() - data).asarray()
        c, before = moved - moved.clip(-0.01 * step, 0.01 * step), c
        ahead = c + k / (k + 3) * (c - before)
    assert objective(result.coefficients.asarray()) == pytest.approx(objective(c), rel=1e-3)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_patch_by_patch_is_one_call(dtype, rng):
    image = twins.photograph(16)[:, :12].reshape(4, 4, 3, 4)
    space, block = (twins.make_space(s, dtype, "none") for s in (image.shape, (4, 4)))
    atoms, kernel, mask = (
        draw(rng, (30, 4, 4)),
        draw(rng, (4, 4), dtype != "float64"),
        [3, 1, 9, 12, 6],
    )
    sensing = cs.CirculantOperator(space, kernel, mask, axes=(1, 3))
    dictionary = cs.PatchDictionary(space, atoms, axes=(1, 3))
    whole = cs.solve_l1(sensing, sensing(image), synthesis=dictionary, weight=0.1, tol=1e-9)
    single = cs.CirculantOperator(block, kernel, mask)
    one = cs.solve_l1(
        single,
        single(image[2, :, 1]),
        synthesis=cs.PatchDictionary(block, atoms),
        weight=0.1,
        tol=1e-9,
    )
    assert_close(whole.x.asarray()[2, :, 1], one.x, 1e-5)


def test_operators_whose_odl_adjoint_is_off_by_a_factor(rng):
    space = odl.uniform_discr(0, 3, 300, dtype=complex)
    fourier = odl.trafos.DiscreteFourierTransform(space)
    x = draw(rng, 300, True)
    result = cs.solve_l1(fourier, np.fft.fft(x), weight=150.0, tol=1e-8)
    assert_close(result.x, x * np.maximum(1 - 0.5 / np.abs(x), 0), 1e-5)


def test_a_product_space_of_data(rng):
    space = odl.rn(30)
    parts = [odl.MatrixOperator(draw(rng, (rows, 30))) for rows in (7, 9)]
    spikes = space.element(np.eye(30)[4] - np.eye(30)[20])
    both = odl.BroadcastOperator(*parts)
    assert_close(cs.solve_l1(both, both(spikes)).x, spikes, 1e-6)


def test_trivial_answers(rng):
    sensing = cs.random_sensing(odl.rn((30, 30)), 0.5, rng=0)
    assert not cs.solve_l1(sensing, sensing.range.zero()).x.asarray().any()
    assert not cs.solve_l1(sensing, draw(rng, 450), weight=100).x.asarray().any()


def test_runs_on_odls_pdhg_and_warns_when_stopped_early(monkeypatch, rng):
    counts, pdhg = [], odl.solvers.pdhg

    def counting(x, f, g, operator, niter, **options):
        counts.append(niter)
        pdhg(x, f, g, operator, niter, **options)

    monkeypatch.setattr(odl.solvers, "pdhg", counting)
    sensing, store = cs.random_sensing(odl.rn((30, 30)), 0.5, rng=0), odl.solvers.CallbackStore()
    with pytest.warns(cs.ConvergenceWarning, match="solve_l1"):
        result = cs.solve_l1(sensing, draw(rng, 450), maxiter=25, callback=store)
    assert not result.converged
    assert sum(counts) == result.niter == len(store.results) == 25
    assert_close(store.results[-1], result.x)


def test_inconsistent_data_stop_early_with_advice(rng):
    with pytest.warns(cs.ConvergenceWarning, match="weight above zero"):
        result = cs.solve_l1(odl.MatrixOperator(draw(rng, (30, 10))), draw(rng, 30))
    assert result.niter < 5000


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("weight", [1e-15, 1e-50, 1e-170])
def test_a_vanishing_weight_is_basis_pursuit(dtype, weight, rng):
    forward, spikes = (
        odl.MatrixOperator(draw(rng, (20, 50)).astype(dtype)),
        np.eye(50)[[3, 9, 30]].sum(0),
    )
    assert_close(
        cs.solve_l1(forward, forward(spikes.astype(dtype)), weight=weight, maxiter=2000).x,
        spikes,
        1e-3,
    )


def test_a_broken_adjoint_is_named():
    class Reversed(odl.Operator):
        adjoint = odl.MultiplyOperator(odl.rn(600).element(np.linspace(0, 1, 600)))

        def _call(self, x):
            return self.range.element(x.asarray()[::-1].copy())

    with pytest.raises(ValueError, match=r"forward must have a right adjoint.*adjoint_error"):
        cs.solve_l1(Reversed(odl.rn(600), odl.rn(600), linear=True), np.ones(600))


def test_a_batch_that_differs_in_one_entry_is_not_taken_for_one_block(rng):
    space = odl.rn((64, 64))
    gains = np.ones(space.shape)
    gains[63, 5] = 2
    sensing = cs.random_sensing(space, 0.25, axes=1, rng=0)
    forward = sensing * odl.MultiplyOperator(space.element(gains))
    spikes = np.zeros(space.shape)
    spikes[:, 5] = 1
    assert_close(cs.solve_l1(forward, forward(spikes)).x, spikes, 1e-3)


def minimise(function, start, bounds=None):
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 5000, "maxfun": 10**6}
    return scipy.optimize.minimize(
        function, start, method="L-BFGS-B", bounds=bounds, options=options
    )


@pytest.mark.parametrize("form", ["plain", "synthesis", "analysis"])
def test_bounds_match_scipy(form, rng):
    matrix, data, space = draw(rng, (9, 12)), 3 * draw(rng, 9), odl.rn(12)
    low, high = np.r_[0.3, -np.inf, np.zeros(10)], np.r_[0.3, 1e9, np.full(10, 0.5)]
    prior = {} if form == "plain" else {form: odl.IdentityOperator(space)}
    result = cs.solve_l1(odl.MatrixOperator(matrix), data, weight=0.2, bounds=(low, high), **prior)

    def objective(x):
        return 0.2 * np.abs(x).sum() + np.sum((matrix @ x - data) ** 2) / 2

    x = result.x.asarray()
    assert ((low <= x) & (x <= high)).all()
    best = minimise(objective, low.clip(0), scipy.optimize.Bounds(low, high))
    assert objective(x) == pytest.approx(best.fun, rel=1e-4)


@pytest.mark.parametrize("spelling", [list, lambda parts: odl.BroadcastOperator(*parts)])
def test_a_transform_with_free_means_and_isotropic_tv_match_scipy(spelling, rng):
    space, rows = twins.make_space((5, 4)), np.eye(4) + draw(rng, (4, 4)) / 4
    transform = cs.DoublySparseTransform(space, rows, 2, basis=np.eye(4), stride=1)
    data, gradient = 9 + draw(rng, space.shape), odl.Gradient(space, pad_mode="symmetric")
    options = {"weight": [0.05, 0.02], "isotropic": True, "free_means": True}
    analysis = spelling([transform, gradient])
    result = cs.solve_l1(odl.IdentityOperator(space), data, analysis=analysis, **options)
    centred = twins.transform_matrix(space.shape, rows @ (np.eye(4) - 0.25), (2, 2), (1, 1))
    slopes = twins.matrix_of(gradient).reshape(2, 20, 20)

    def objective(x):
        patches, lengths = (centred @ x) ** 2, ((slopes @ x) ** 2).sum(0)
        penalty = 0.05 * np.sqrt(patches + 1e-10).sum() + 0.02 * np.sqrt(lengths + 1e-10).sum()
        return penalty + np.sum((x - data.ravel()) ** 2) / 2

    best = minimise(objective, data.ravel())
    assert_close(result.x.asarray().ravel() - 9, best.x - 9, 0.01)
    assert result.history[-1] == pytest.approx(best.fun, rel=1e-3)
    assert_close(result.coefficients[0], transform(result.x))


def test_constant_atoms_go_free(rng):
    space = odl.rn(8)
    dictionary = cs.PatchDictionary(space, [[1, 1], [1, -1]])
    data = draw(rng, 8)
    options = {"synthesis": dictionary, "weight": 50, "free_means": True}
    result = cs.solve_l1(odl.IdentityOperator(space), data, **options)
    assert_close(result.x, data.reshape(4, 2).mean(1).repeat(2), 1e-3)


def test_reweighting_recovers_spikes_that_plain_l1_misses(rng):
    forward, successes = odl.MatrixOperator(draw(rng, (100, 256))), np.zeros(2)
    for _ in range(10):
        spikes = rng.permutation(np.r_[draw(rng, 39), np.zeros(217)])
        results = [cs.solve_l1(forward, forward(spikes), reweight=rounds) for rounds in (0, 4)]
        successes += [np.abs(result.x.asarray() - spikes).max() < 1e-3 for result in results]
    assert successes[1] >= successes[0] + 4
    iterated = cs.solve_l1(forward, forward(spikes), reweight=4, init=np.zeros(256), tol=1e-3)
    assert_close(iterated.x, results[1].x, 0.05)


def test_reweighting_uses_a_smooth_phase_to_fill_in_half_of_k_space():
    magnitude = twins.photograph()[::2, ::2] + 0.2
    y, x = np.indices(magnitude.shape) / len(magnitude)
    image, space = magnitude * np.exp(1j * np.sin(2 * np.pi * (x + y))), odl.cn(magnitude.shape)
    scanner = cs.MaskedFourierTransform(space, x < 0.6)
    transform = cs.DoublySparseTransform(space, np.eye(16), 4, stride=1)

    def solve(analysis, turn=1):
        data = scanner(turn * image)
        result = cs.solve_l1(scanner, data, analysis=analysis, weight=1e-4, reweight=3, tol=1e-2)
        return result.x.asarray() / turn

    result = solve(transform)
    # A complex matrix says nothing of the phase, so its coefficients count by their moduli.
    moduli = solve(cs.DoublySparseTransform(space, 1j * np.eye(16), 4, stride=1))
    assert np.linalg.norm(result - image) < 0.7 * np.linalg.norm(moduli - image)
    assert_close(solve(transform, np.exp(0.7j)), result, 1e-3)


def test_sparse_unknowns_take_fewer_iterations_than_fista(rng):
    matrix = draw(rng, (300, 1500)) * np.geomspace(1, 0.2, 300)[:, None]
    data = matrix @ (draw(rng, 1500) * (rng.random(1500) < 0.02))
    result = cs.solve_l1(odl.MatrixOperator(matrix), data, weight=0.5, tol=1e-4)
    c = ahead = np.zeros(1500)
    step = np.linalg.norm(matrix, 2) ** -2
    for k in range(3 * result.niter):
        moved = ahead - step * matrix.T @ (matrix @ ahead - data)
        c, before = moved - moved.clip(-0.5 * step, 0.5 * step), c
        ahead = c + k / (k + 3) * (c - before)
    assert result.history[-1] < 0.5 * np.abs(c).sum() + np.sum((matrix @ c - data) ** 2) / 2


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (1, 40), (200, 300)])
@pytest.mark.parametrize("complex_", [False, True])
def test_the_estimate_of_a_norm_is_just_above_it(shape, complex_, rng):
    matrix = draw(rng, shape, complex_)
    estimate = estimate_norm(as_matrix("operator", odl.MatrixOperator(matrix)), single=False)
    assert 1 <= estimate / np.linalg.norm(matrix, 2) < 1.021


@pytest.mark.parametrize("weight", [0.0, 0.01])
@pytest.mark.parametrize("form", ["plain", "analysis"])
@pytest.mark.slow
def test_items_of_any_brightness_come_out_as_alone(form, weight, rng):
    signals = 1.0 * (rng.random((4, 540)) < 0.02)
    signals = (signals if form == "plain" else signals.cumsum(1) % 2) * [[1e4], [1], [0], [0.1]]

    def solve(x):
        space = odl.uniform_discr([0] * x.ndim, x.shape, x.shape)
        sensing = cs.random_sensing(space, 0.5, axes=-1, rng=0)
        analysis = None if form == "plain" else odl.PartialDerivative(space, x.ndim - 1)
        return cs.solve_l1(sensing, sensing(x), analysis=analysis, weight=weight, tol=1e-4)

    together, alone = solve(signals), list(map(solve, signals))
    for row, result in zip(together.x.asarray(), alone, strict=True):
        assert_close(row, result.x, 5e-3)
    assert together.history[-1] == pytest.approx(sum(r.history[-1] for r in alone), rel=1e-3)


def test_items_may_have_data_weights_of_any_size(rng):
    sensing = cs.random_sensing(odl.rn((3, 600)), 0.5, axes=1, rng=0)
    data, factors = sensing(1.0 * (rng.random((3, 600)) < 0.05)), np.array([[1e8], [1], [1e-4]])
    result = cs.solve_l1(sensing, data, weight=0.01 * factors, data_weights=factors)
    assert_close(result.x, cs.solve_l1(sensing, data, weight=0.01).x, 1e-3)


@pytest.mark.parametrize("gain", [1e-15, 1e12])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_unit_of_the_operators_does_not_matter(gain, dtype):
    image = twins.photograph(24)
    sensing = cs.random_sensing(twins.make_space(image.shape, dtype), 0.5, rng=0)
    transform = cs.DoublySparseTransform(sensing.domain, np.eye(9), 3, stride=2)

    def solve(gain):
        options = {"analysis": gain * transform, "weight": 0.01 * gain, "reweight": 1, "tol": 1e-3}
        return cs.solve_l1(gain * sensing, gain * sensing(image), **options).x

    assert_close(solve(gain), solve(1.0), 3e-3)


@pytest.mark.parametrize("shape", [(20, 50), (300, 600)])
def test_rows_of_a_noiseless_system_may_be_rescaled(shape, rng):
    forward = odl.MatrixOperator(draw(rng, shape) * 10 ** rng.uniform(-5, 5, (shape[0], 1)))
    spikes = 1.0 * (np.arange(shape[1]) % 17 == 0)
    assert_close(cs.solve_l1(forward, forward(spikes), maxiter=3000).x, spikes, 1e-3)


def test_nan_is_ignored_where_its_weight_is_zero():
    forward, options = odl.IdentityOperator(odl.rn(3)), {"weight": 0.5, "data_weights": [1, 0, 1]}
    assert_close(cs.solve_l1(forward, [2, np.nan, -1], **options).x, [1.5, 0, -0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": 1}, "bounds must be a pair"),
        ({"bounds": (2, 1)}, "bounds.*low to high"),
        ({"reweight": -1}, "reweight must be at least 0"),
        ({"isotropic": True}, "isotropic needs.*Gradient"),
        ({"analysis": []}, "analysis must hold one or more"),
        ({"analysis": [odl.IdentityOperator(odl.rn(3))] * 2, "weight": [1] * 3}, "each of the 2"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.solve_l1(odl.IdentityOperator(odl.rn(3)), np.ones(3), **options)
