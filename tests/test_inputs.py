"""Ordinary input in any form gives the clean result; bad input gets an error that names it."""

import dataclasses
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import odl
import pytest
import threadpoolctl
import twins
from catalogue import MASK, OPERATORS, SHAPE, ramp
from twins import assert_close

import odl_circsense as cs

SPACE = odl.rn(SHAPE)
PIXELS = np.round(twins.photograph()[40:55, 40:54] * 255)
SENSING = cs.random_sensing(SPACE, 1.0, rng=0)
FULL = cs.CirculantOperator(SPACE, ramp(*SHAPE))
DICTIONARY = OPERATORS["dictionary"](SPACE)
TRANSFORM = OPERATORS["transform"](SPACE)

# Each call takes one array of whole numbers; the power says how its result scales with that.
CALLS = {
    **{
        name: (lambda a, n=name: OPERATORS[n](SPACE)(a), 1)
        for name in OPERATORS
        if name != "dictionary"
    },
    "dictionary adjoint": (lambda a: DICTIONARY.adjoint(a), 1),
    "kernel": (lambda a: cs.CirculantOperator(SPACE, a)(ramp(*SHAPE)), 1),
    "psf": (lambda a: cs.CirculantOperator.from_psf(SPACE, a).kernel, 1),
    "spectrum": (lambda a: cs.CirculantOperator.from_spectrum(SPACE, a).kernel, 1),
    "atoms": (lambda a: cs.PatchDictionary(SPACE, a).adjoint(ramp(*SHAPE)), 1),
    "approximate": (lambda a: TRANSFORM.approximate(a, 3), 1),
    "sample_patches": (lambda a: cs.sample_patches(a, (3, 3), 5, rng=0), 1),
    "omp": (lambda a: cs.omp(a, ramp(20, 14), 3).toarray(), 1),
    "learn_dictionary": (lambda a: cs.learn_dictionary(a, 6, 2, maxiter=3, rng=0).atoms, 0),
    "learn_coupled": (lambda a: cs.learn_coupled(a, 6, 2, 0.5, maxiter=3, rng=0).kernel, 0),
    "learn_kernel": (
        lambda a: cs.learn_kernel(cs.PatchDictionary(odl.rn(31), a), rng=0).kernel,
        -1,
    ),
    "learn_transform": (lambda a: cs.learn_transform(a, 3, maxiter=6).matrix.toarray(), 0),
    "design_sensing": (lambda a: cs.design_sensing(SPACE, a, 0.5, rng=0).kernel, 0),
    "solve_l1": (lambda a: cs.solve_l1(cs.CirculantOperator.from_psf(SPACE, [[1, 4]]), a).x, 1),
    "reconstruct": (lambda a: cs.reconstruct(FULL, a, maxiter=6).x, 1),
    "data_fit": (
        lambda a: cs.functionals.DataFit(SPACE, a).proximal(np.float32(1))(SPACE.zero()),
        1,
    ),
    "coherence": (lambda a: cs.mutual_coherence(a), 0),
}


def forms(values, folder):
    frozen = values.copy()
    frozen.flags.writeable = False
    np.save(folder / "values.npy", values)
    yield from (values.astype(dtype) for dtype in ("uint8", "uint16", ">f8", ">i4"))
    yield from (np.asfortranarray(values), np.repeat(values[::-1], 2, axis=1)[::-1, ::2], frozen)
    yield from (np.load(folder / "values.npy", mmap_mode="r"), values.tolist())
    yield from (space.element(values.copy()) for space in (SPACE, twins.make_space(SHAPE)))


@pytest.mark.parametrize("name", CALLS)
def test_usual_forms_give_the_clean_result_and_stay_unchanged(name, tmp_path):
    call, _ = CALLS[name]
    expected = call(PIXELS.copy())
    for form in forms(PIXELS, tmp_path):
        assert_close(call(form), expected, 1e-9)
        assert_close(form, PIXELS, 0)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_results_scale_with_the_data(name, factor):
    call, power = CALLS[name]
    assert_close(call(PIXELS * factor), call(PIXELS) * factor**power, 1e-4)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_values_are_refused(name, bad):
    with pytest.raises(ValueError, match="must be finite, got 1 NaN or infinite"):
        CALLS[name][0](np.where(np.arange(210).reshape(SHAPE) == 17, bad, PIXELS))


def test_single_precision_stays_single():
    space, patches = odl.rn(SHAPE, dtype="float32"), PIXELS.astype("float32")
    sensing = cs.design_sensing(space, PIXELS, 0.5, rng=0)
    coupled = cs.learn_coupled(patches, 6, 2, 0.5, maxiter=2)
    outputs = [
        sensing.kernel,
        sensing(PIXELS),
        coupled.atoms,
        coupled.kernel,
        cs.sample_patches(patches, 3, 4),
        cs.learn_dictionary(patches, 6, 2).atoms,
        cs.learn_transform(patches, 2).matrix,
        cs.learn_kernel(cs.PatchDictionary(space, ramp(5, 3, 3))).kernel,
        cs.solve_l1(sensing, sensing(PIXELS)).x,
        cs.reconstruct(sensing, sensing(PIXELS), maxiter=3).x,
    ]
    assert {str(output.dtype) for output in outputs} == {"float32"}


def test_out_may_be_the_input_and_kernels_are_copied():
    kernel = ramp(*SHAPE)
    operator = cs.CirculantOperator(SPACE, kernel)
    expected, x = operator(PIXELS), SPACE.element(PIXELS.copy())
    kernel[...] = 0
    assert operator(x, out=x) is x
    assert_close(x, expected)
    assert not operator.kernel.flags.writeable


def test_numpy_scalars_as_options():
    plain = cs.learn_coupled(PIXELS, 6, 2, 0.5, alpha=0.25, maxiter=2, rng=3)
    options = {"alpha": np.float32(0.25), "maxiter": np.array(2), "rng": np.int64(3)}
    assert_close(
        cs.learn_coupled(PIXELS, np.uint8(6), np.int32(2), np.float32(0.5), **options).atoms,
        plain.atoms,
    )


HUGE = odl.rn((300, 300))
BAD = [
    (
        lambda: cs.CirculantOperator(SPACE, np.ones((3, 3))),
        r"kernel.*\(15, 14\).*\(3, 3\).*from_psf",
    ),
    (lambda: cs.CirculantOperator(SHAPE, PIXELS), "space must be an ODL tensor space"),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, MASK & False), "mask.*empty"),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, []), "mask.*empty"),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, [5, 210]), "mask indices.*209, got 210"),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, [-1]), "mask indices.*got -1"),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, MASK.ravel() * 1), "mask.*repeats"),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, MASK.T), r"mask.*\(15, 14\).*\(14, 15\)"),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, axes=(0, 0)), "axes.*distinct"),
    (
        lambda: cs.CirculantOperator(odl.rn(4), [1, 0, 0, 0], [0], normalize=True),
        "normalize.*3 of norm zero",
    ),
    (lambda: cs.CirculantOperator(SPACE, PIXELS, normalise=True), "normalise"),
    (lambda: cs.ToeplitzOperator(SPACE, PIXELS, mode="valid"), "kernel.*more than 15 taps.*got 15"),
    (lambda: cs.ToeplitzOperator(SPACE, PIXELS, mode="same"), "mode.*'full'.*same"),
    (lambda: cs.learn_kernel(DICTIONARY, mixture="white"), "mixture.*'flat'.*white"),
    (lambda: FULL(PIXELS.T), r"x must have shape \(15, 14\), got \(14, 15\)"),
    (lambda: FULL(PIXELS * 1j), "x must be real"),
    (lambda: cs.PatchDictionary(SPACE, np.ones((2, 16, 3))), r"atoms.*fits.*\(16, 3\)"),
    (lambda: cs.PatchDictionary(SPACE, np.ones((2, 3, 3)), stride=4), "stride.*got 4"),
    (lambda: cs.PatchDictionary(SPACE, 1j * np.ones((2, 3, 3))), "atoms.*space is real"),
    (lambda: cs.DoublySparseTransform(SPACE, np.eye(5), (2, 2)), r"matrix.*\(4, 4\)"),
    (lambda: cs.DoublySparseTransform(SPACE, np.eye(4), 2, basis="bior2.2"), "basis.*orthogonal"),
    (lambda: cs.DoublySparseTransform(SPACE, np.eye(9), 3, basis="hadamard"), "powers of 2"),
    (
        lambda: cs.DoublySparseTransform(SPACE, np.eye(4), 2, basis=np.ones((4, 4))),
        "basis.*orthonormal",
    ),
    (lambda: cs.MaskedFourierTransform(SPACE, MASK, np.ones(SHAPE)), "coil_maps must have shape"),
    (lambda: cs.MaskedFourierTransform(SPACE, []), "mask.*empty"),
    (lambda: cs.random_mask(SHAPE, 0), r"ratio.*\(0, 1\], got 0"),
    (lambda: cs.random_sensing(SPACE, 30), r"ratio.*got 30"),
    (lambda: cs.random_mask(SHAPE, 1e-4), "ratio must keep at least one"),
    (lambda: cs.sample_patches(PIXELS, 20, 3), "patch_shape.*fits"),
    (lambda: cs.sample_patches([], 2, 3), "images.*none"),
    (lambda: cs.design_sensing(SPACE, PIXELS, 0.5, values="ternary"), "values.*'sign'.*ternary"),
    (lambda: cs.design_sensing(SPACE, np.ones(SHAPE), 0.5), "images.*constant"),
    (lambda: cs.design_sensing(SPACE, "photo.png", 0.5), "images must be an array of numbers"),
    (lambda: cs.omp(PIXELS, PIXELS, 16), "sparsity.*number of atoms.*16"),
    (lambda: cs.omp(PIXELS, PIXELS), "sparsity or tol"),
    (lambda: cs.omp(PIXELS, PIXELS.T, 2), "signals must have shape"),
    (lambda: cs.learn_dictionary(PIXELS, 4, 5), "sparsity.*got 5"),
    (lambda: cs.learn_dictionary(PIXELS, 4.5, 2), "n_atoms must be an integer"),
    (lambda: cs.learn_transform(PIXELS, 2, density=0.05), "density.*1/14.*invertible"),
    (lambda: cs.learn_kernel(odl.IdentityOperator(HUGE)), r"4096.*90000.*GB.*PatchDictionary"),
    (lambda: cs.learn_kernel(DICTIONARY, model="closed_form"), "square"),
    (
        lambda: cs.learn_mask(cs.random_sensing(HUGE, 1), DICTIONARY, 0.5),
        r"dictionary must make images of shape \(300, 300\)",
    ),
    (lambda: cs.gram_error(odl.IdentityOperator(HUGE)), "GB.*smaller space"),
    (lambda: cs.solve_l1(odl.PowerOperator(SPACE, 2), PIXELS), "forward must be linear"),
    (lambda: cs.solve_l1(np.eye(3), np.ones(3)), "forward must be a linear odl.Operator"),
    (lambda: cs.solve_l1(FULL, PIXELS, weight=-1), "weight must not be negative"),
    (lambda: cs.solve_l1(FULL, PIXELS, weight=np.ones(3)), "weight.*broadcast"),
    (lambda: cs.solve_l1(FULL, PIXELS, synthesis=DICTIONARY, analysis=TRANSFORM), "both"),
    (lambda: cs.solve_l1(FULL, PIXELS, synthesis=TRANSFORM), "synthesis.*range"),
    (lambda: cs.solve_l1(FULL, PIXELS, max_iter=3), "max_iter"),
    (lambda: cs.reconstruct(FULL + FULL.range.one(), PIXELS), "forward must be linear"),
    (lambda: cs.reconstruct(SENSING, PIXELS), r"data must have shape \(210,\)"),
    (lambda: cs.reconstruct(FULL, PIXELS, effort="max"), "effort"),
    (lambda: cs.reconstruct(FULL, PIXELS, noise=-1), "noise"),
    (lambda: cs.reconstruct(FULL, PIXELS, data_weights=0), "data_weights.*zeros"),
    (lambda: cs.reconstruct(FULL, PIXELS, transform=DICTIONARY), "transform must be a Doubly"),
]


@pytest.mark.parametrize(("call", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("solve", [cs.reconstruct, cs.solve_l1])
def test_affine_operators_that_report_linearity_are_refused(solve):
    space = twins.make_space(SHAPE)
    affine = odl.Laplacian(space, pad_const=1e-9)
    for forward in affine, cs.random_sensing(space, 0.5, rng=0) * affine, affine + 2 * affine:
        with pytest.raises(
            ValueError, match=r"forward must be linear.*affine Laplacian.*pad_const"
        ):
            solve(forward, forward(space.element(PIXELS)))


def test_affine_analysis_and_user_operators_are_refused():
    class Offset(odl.Operator):
        def _call(self, x):
            return x + 1

    space = twins.make_space(SHAPE)
    with pytest.raises(ValueError, match="affine Offset that maps zero to values up to 1"):
        cs.reconstruct(Offset(space, space, linear=True), PIXELS)
    with pytest.raises(ValueError, match="analysis must be linear"):
        cs.solve_l1(odl.IdentityOperator(space), PIXELS, analysis=odl.Laplacian(space, pad_const=1))


ITERATIVE = {
    "learn_dictionary": lambda a, **options: cs.learn_dictionary(a, 6, 2, rng=0, **options),
    "learn_coupled": lambda a, **options: cs.learn_coupled(a, 6, 2, 0.5, rng=0, **options),
    "learn_transform": lambda a, **options: cs.learn_transform(a, 2, **options),
    "learn_kernel": lambda a, **options: cs.learn_kernel(
        cs.PatchDictionary(odl.rn(31), a), rng=0, **options
    ),
    "learn_mask": lambda a, **options: cs.learn_mask(
        cs.CirculantOperator(SPACE, a), DICTIONARY, 0.3, rng=0, **options
    ),
    "solve_l1": lambda a, **options: cs.solve_l1(
        FULL, a, analysis=TRANSFORM, weight=50, tol=0.01, **options
    ),
    "reconstruct": lambda a, **options: cs.reconstruct(FULL, a, **options),
}


@pytest.mark.parametrize("name", ITERATIVE)
def test_callbacks_results_and_interrupts(name, capsys):
    values, store, state = (
        PIXELS.copy(),
        odl.solvers.CallbackStore(),
        np.random.get_state()[1].copy(),  # noqa: NPY002
    )
    result = ITERATIVE[name](values, callback=store)
    assert len(store.results) == result.niter
    assert_close(pickle.loads(pickle.dumps(result)).history, result.history)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.niter = 0

    def interrupt(iterate):
        iterate *= False
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ITERATIVE[name](values, callback=interrupt)
    assert_close(values, PIXELS, 0)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert capsys.readouterr() == ("", "")
    ITERATIVE[name](values, progress=True)
    assert name in capsys.readouterr().err


def test_long_work_shows_a_bar_in_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("odl_circsense.core.iteration._QUIET_SECONDS", 0)
    ITERATIVE["learn_dictionary"](PIXELS, progress=False)
    assert not terminal.getvalue()
    ITERATIVE["learn_dictionary"](PIXELS)
    assert "learn_dictionary" in terminal.getvalue()


@pytest.mark.slow
def test_calls_from_several_threads_at_once():
    image = twins.photograph(160)
    sensing = cs.design_sensing(odl.rn(image.shape), image, 0.3, rng=0)
    patches = cs.sample_patches(image, 4, 20_000, rng=0)
    jobs = [
        lambda: cs.reconstruct(sensing, sensing(image), effort="high", maxiter=5).x,
        lambda: cs.learn_dictionary(patches, 32, 3, maxiter=3, rng=0).atoms,
        lambda: cs.solve_l1(sensing, sensing(image), weight=0.1, tol=0.1).x,
    ]
    alone = [job() for job in jobs]
    libraries = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        for job, expected in zip(jobs, alone, strict=True):
            assert_close(pool.submit(job).result(), expected, 0)
        together = list(pool.map(lambda job: job(), jobs * 2))
    # While calls overlap, BLAS may round differently, with another number of threads.
    for result, expected in zip(together, alone * 2, strict=True):
        assert_close(result, expected, 1e-3)
    assert threadpoolctl.threadpool_info() == libraries
