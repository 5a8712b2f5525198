"""The same code on ODL's PyTorch back end, on the CPU and on a GPU if there is one."""

import numpy as np
import odl
import pytest
import twins
from catalogue import OPERATORS, SHAPE, ramp
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense import functionals

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda:0"][: 1 + torch.cuda.is_available()])


def spaces(device, dtype="float64", shape=SHAPE, weighting="cells"):
    return [
        twins.make_space(shape, dtype, weighting, **o)
        for o in ({}, {"impl": "pytorch", "device": device})
    ]


def on_host(element, device):
    assert element.data.device == torch.device(device)
    return element.data.numpy(force=True)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("dtype", twins.DTYPES)
def test_operators_equal_numpys(name, dtype, device, rng):
    plain, operator = map(OPERATORS[name], spaces(device, dtype, weighting="nodes"))
    pairs = [(plain, operator), (plain.adjoint, operator.adjoint)]
    for expected, actual in pairs + (
        [(plain.inverse, operator.inverse)] if name == "transform" else []
    ):
        x = draw(rng, expected.domain.shape, expected.domain.is_complex)
        assert_close(on_host(actual(x), device), expected(x), 1e-5)
        assert actual(x).space.dtype_identifier == expected.range.dtype_identifier
    assert cs.adjoint_error(operator, rng=0) < 1e-5


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradcheck(name, dtype, device, rng):
    from odl.contrib.torch import OperatorModule

    operator = OPERATORS[name](spaces(device, dtype)[1])
    x = torch.tensor(
        draw(rng, (2, *operator.domain.shape), dtype != "float64"),
        device=device,
        requires_grad=True,
    )
    assert torch.autograd.gradcheck(OperatorModule(operator), x, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_functionals_equal_numpys(dtype, device, rng):
    x = draw(rng, SHAPE, dtype != "float64")

    def build(space):
        convex = [
            functionals.L1Norm(space, abs(ramp(*SHAPE))),
            functionals.DataFit(space, ramp(*SHAPE)),
        ]
        convex += [functionals.Equality(space, ramp(*SHAPE))] + (
            [functionals.NonNegative(space)] if space.is_real else []
        )
        prior = functionals.PatchPrior(OPERATORS["transform"](space), 0.1)
        return [*convex, *(functional.convex_conj for functional in convex), prior]

    for expected, actual in zip(*map(build, spaces(device, dtype, weighting="nodes")), strict=True):
        assert actual(x) == pytest.approx(expected(x))
        assert_close(on_host(actual.proximal(0.01)(x), device), expected.proximal(0.01)(x), 1e-10)
    plain, transform = map(OPERATORS["transform"], spaces(device, dtype))
    assert_close(on_host(transform.approximate(x, 3), device), plain.approximate(x, 3))


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("ratio", [0.1, 0.5], ids=["small block", "matrix-free"])
@pytest.mark.parametrize("form", ["synthesis", "analysis"])
def test_solve_l1_equals_numpys(form, ratio, dtype, device):
    image, objectives = twins.photograph(24), []
    for space in spaces(device, dtype, image.shape):
        sensing = cs.random_sensing(space, ratio, rng=0)
        prior = {form: OPERATORS["dictionary" if form == "synthesis" else "transform"](space)}
        result = cs.solve_l1(sensing, sensing(image), weight=0.05, tol=1e-3, **prior)
        assert result.x in space
        objectives.append(result.history[-1])
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-3)


@pytest.mark.slow
def test_reweighting_a_complex_image_equals_numpys(device):
    image, results = twins.photograph(24) * np.exp(0.05j * np.arange(24)), []
    for space in spaces(device, "complex64", image.shape):
        sensing = cs.random_sensing(space, 0.5, rng=0)
        options = {"analysis": cs.DoublySparseTransform(space, np.eye(9), 3, stride=2), "tol": 0.01}
        results.append(cs.solve_l1(sensing, sensing(image), weight=0.01, reweight=1, **options).x)
    assert_close(on_host(results[1], device), results[0], 1e-3)


def test_solve_l1_keeps_its_iterates_on_the_device(device, monkeypatch):
    image = twins.photograph(80)
    space = spaces(device, "float32", image.shape)[1]
    sensing, dictionary = cs.random_sensing(space, 0.3, rng=0), OPERATORS["dictionary"](space)
    data = sensing(image)

    def forbid_copies(x):
        monkeypatch.setattr(
            torch.Tensor, "numpy", lambda *a, **k: pytest.fail("copied to the host")
        )
        assert x.data.device == torch.device(device)

    assert (
        cs.solve_l1(sensing, data, synthesis=dictionary, weight=0.05, callback=forbid_copies).niter
        > 20
    )


def test_reconstruct_and_files_keep_the_space(device, tmp_path):
    image = twins.photograph(48)
    plain, sensing = (
        cs.design_sensing(space, image, 0.3, rng=0) for space in spaces(device, shape=image.shape)
    )
    cs.save(tmp_path / "a.npz", sensing)
    assert cs.load(tmp_path / "a.npz").domain == sensing.domain
    assert cs.load(tmp_path / "a.npz", impl="numpy", device="cpu").domain == plain.domain
    result = cs.reconstruct(sensing, sensing(image), maxiter=10)
    assert result.x in sensing.domain and result.transform.domain == sensing.domain
    assert_close(on_host(result.x, device), cs.reconstruct(plain, plain(image), maxiter=10).x, 1e-2)
    box = sensing + odl.ZeroOperator(sensing.domain, sensing.range)
    assert (
        twins.psnr(on_host(cs.reconstruct(box, sensing(image), maxiter=10).x, device), image) > 22
    )
    assert np.isfinite(cs.learn_kernel(OPERATORS["dictionary"](spaces(device)[1])).kernel).all()


@pytest.mark.parametrize("name", ["sampling", "fourier"])
def test_odls_operators_neither_visit_the_host_nor_format_tensors(name, device, monkeypatch, rng):
    image, images = twins.photograph(30), []
    places = np.nonzero(cs.random_mask(image.shape, 0.5, rng=0))

    def forbid(x):
        for method in "numpy", "__repr__":
            monkeypatch.setattr(
                torch.Tensor, method, lambda *a, **k: pytest.fail("left the device")
            )

    for space in spaces(device, "complex128", image.shape):
        forward = odl.SamplingOperator(space, places)
        if name == "fourier":
            forward = odl.trafos.DiscreteFourierTransform(space, impl="default")
        data = forward(space.element(image + 0j))
        options = {"analysis": odl.Gradient(space), "weight": 1e-3, "tol": 0.05}
        images.append(cs.solve_l1(forward, data, callback=forbid if images else None, **options).x)
    monkeypatch.undo()
    assert_close(on_host(images[1], device), images[0], 1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_tensors_equal_float32(dtype, device):
    psf, image = (
        torch.tensor(ramp(*shape), dtype=getattr(torch, dtype), device=device)
        for shape in ((3, 5), SHAPE)
    )
    assert cs.psnr(image, ramp(*SHAPE)) == cs.psnr(image.float(), ramp(*SHAPE))
    assert cs.psnr(ramp(*SHAPE), image) == cs.psnr(ramp(*SHAPE), image.float())
    for space in spaces(device, "float32"):
        for build in cs.ConvolutionOperator, cs.CirculantOperator.from_psf:
            assert build(space, psf)(image) == build(space, psf.float())(image.float())
