"""Gradients with respect to arguments and parameters, on the CPU and on a GPU if there is one."""

import copy
import pickle

import numpy as np
import odl
import pytest
import scipy.signal
import twins
from catalogue import OPERATORS, SHAPE
from twins import assert_close, draw

import odl_circsense as cs

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda:0"][: 1 + torch.cuda.is_available()])

IMAGE_SHAPE = (5, 4)
MASK = np.arange(20).reshape(IMAGE_SHAPE) % 3 > 0
POINTS = np.random.default_rng(0).uniform(-2, 2, (5, 3, 2))

# For each case: the shape of the parameter, and the function that builds the operator.
CASES = {
    "circulant": (IMAGE_SHAPE, cs.CirculantOperator),
    "normalized": (IMAGE_SHAPE, lambda s, p: cs.CirculantOperator(s, p, MASK, normalize=True)),
    "batched": ((5,), lambda s, p: cs.CirculantOperator(s, p, MASK, normalize=True, axes=0)),
    "inverse": (IMAGE_SHAPE, lambda s, p: cs.CirculantOperator(s, p, normalize=True).inverse),
    "from_psf": ((7, 2), lambda s, p: cs.CirculantOperator.from_psf(s, p, [7, 2, 9])),
    "psf per item": ((3, 4), lambda s, p: cs.CirculantOperator.from_psf(s, p, axes=0)),
    "from_spectrum": (IMAGE_SHAPE, cs.CirculantOperator.from_spectrum),
    "toeplitz": ((9, 7), lambda s, p: cs.ToeplitzOperator(s, p, MASK, normalize=True)),
    "pilot": ((2, 6), lambda s, p: cs.ToeplitzOperator(s, p, mode="full")),
    "camera": ((3, 9), lambda s, p: cs.ConvolutionOperator(s, p, sensor_shape=6, binning=(2, 3))),
    "dictionary": ((3, 2, 3), lambda s, p: cs.PatchDictionary(s, p, stride=(2, 2))),
    "transform": ((6, 6), lambda s, p: cs.DoublySparseTransform(s, p, (2, 3), stride=(1, 2))),
    "transform inverse": ((4, 4), lambda s, p: cs.DoublySparseTransform(s, p, 2).inverse),
    "without_means": ((4, 4), lambda s, p: cs.DoublySparseTransform(s, p, 2).without_means()),
    "coil maps": ((2, *IMAGE_SHAPE), lambda s, p: cs.MaskedFourierTransform(s, MASK, p)),
    "nonuniform": ((2, *IMAGE_SHAPE), lambda s, p: cs.NonuniformFourierTransform(s, POINTS, p)),
}


def build_space(device, dtype="float64", shape=IMAGE_SHAPE):
    return twins.make_space(shape, dtype, "nodes", impl="pytorch", device=device)


def draw_tensor(rng, shape, complex_, device):
    return torch.tensor(draw(rng, shape, complex_), device=device, requires_grad=True)


def draw_argument(rng, operator, device):
    return draw_tensor(rng, operator.domain.shape, operator.domain.is_complex, device)


def to_host(value):
    return value.data.numpy(force=True)


def run_gradcheck(function, inputs):
    return torch.autograd.gradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("dtype", "complex_"),
    [("float64", False), ("float64", True), ("complex128", False), ("complex128", True)],
)
def test_gradcheck_of_parameter_and_argument(name, dtype, complex_, device, rng):
    shape, build = CASES[name]
    is_complex = complex_ and (name, dtype) != ("dictionary", "float64")
    space, parameter = build_space(device, dtype), draw_tensor(rng, shape, is_complex, device)
    operator = build(space, parameter)
    x, y = (draw_argument(rng, side, device) for side in (operator, operator.adjoint))

    def apply_both(parameter, x, y):
        operator = build(space, parameter)
        return operator(x).data, operator.adjoint(y).data

    assert run_gradcheck(apply_both, (parameter, x, y))


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_every_operator_keeps_the_graph_of_a_plain_tensor(name, dtype, device, rng):
    forward = OPERATORS[name](build_space(device, dtype, SHAPE))
    for operator in forward, forward.adjoint:
        x = draw_argument(rng, operator, device)
        with torch.inference_mode():  # fills the caches of device copies
            operator(x)
        assert run_gradcheck(lambda x, operator=operator: operator(x).data, x)


@pytest.mark.parametrize("name", CASES)
def test_one_operator_follows_every_update(name, device, rng):
    shape, build = CASES[name]
    parameter = draw_tensor(rng, shape, False, device)
    operator = build(build_space(device), parameter)
    adjoint, optimizer = operator.adjoint, torch.optim.Adam([parameter], 0.1)
    x, y = (to_host(draw_argument(rng, side, device)) for side in (operator, adjoint))
    for step in range(3):
        expected = build(twins.make_space(IMAGE_SHAPE, "float64", "nodes"), to_host(parameter))
        assert_close(to_host(operator(x)), expected(x), 1e-10)
        assert_close(to_host(adjoint(y)), expected.adjoint(y), 1e-10)
        assert_close(operator.apply(x), expected(x), 1e-10)
        assert operator.norm() == pytest.approx(expected.norm())
        snapshots = operator.detach(), pickle.loads(pickle.dumps(operator))
        for _ in range(2):
            operator(x).data.abs().sum().backward()
        if step:
            optimizer.step()
        else:
            parameter.data *= 1.5  # leaves the version counter unchanged
        for snapshot in snapshots:
            assert not snapshot(x).data.requires_grad
            assert_close(to_host(snapshot(x)), expected(x), 1e-10)


def test_training_recovers_a_psf_in_single_precision(device, rng):
    image, expected = draw(rng, (16, 16)), rng.random((3, 3))
    data = torch.tensor(scipy.signal.convolve(image, expected, "same"), device=device)
    psf = torch.nn.Parameter(torch.zeros(9, device=device))
    camera = cs.ConvolutionOperator(build_space(device, "float32", image.shape), psf.view(3, 3))
    optimizer = torch.optim.SGD([psf], 0.4)
    for _ in range(30):
        optimizer.zero_grad()
        (camera(image).data - data).square().mean().backward()
        optimizer.step()
    assert camera(image).data.dtype == torch.float32
    assert_close(camera.psf, expected, 1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_a_kernel_computed_from_an_updated_tensor_is_refused(fused, device, rng):
    weights = draw_tensor(rng, IMAGE_SHAPE, False, device)
    operator = cs.CirculantOperator(build_space(device), weights + 1)
    operator(np.ones(IMAGE_SHAPE)).data.sum().backward()
    torch.optim.Adam([weights], fused=fused).step()
    for use in lambda: operator(np.ones(IMAGE_SHAPE)), lambda: operator.kernel, operator.norm:
        with pytest.raises(RuntimeError, match=r"kernel is out of date.*Build the operator again"):
            use()


def test_a_tensor_without_gradients_is_copied(device):
    kernel = torch.ones(IMAGE_SHAPE, device=device)
    operator = cs.CirculantOperator(build_space(device), kernel)
    kernel *= 2
    assert operator.detach() is operator and (operator.kernel == 1).all()


def test_a_deep_copy_follows_the_copied_tensor(device, rng):
    kernel = draw_tensor(rng, IMAGE_SHAPE, False, device)
    operator = cs.CirculantOperator(build_space(device), kernel)
    copied_kernel, copied_operator = copy.deepcopy((kernel, operator))
    copied_kernel.data *= 2
    assert_close(copied_operator.kernel, 2 * operator.kernel)


def test_points_and_bases_that_require_gradients_are_refused(device):
    space = build_space(device)
    with pytest.raises(ValueError, match=r"points is not differentiable.*points\.detach"):
        cs.NonuniformFourierTransform(space, torch.tensor(POINTS, requires_grad=True))
    with pytest.raises(ValueError, match="basis is not differentiable"):
        cs.DoublySparseTransform(space, np.eye(4), 2, basis=torch.eye(4, requires_grad=True))


def test_solvers_and_files_use_the_current_values(device, tmp_path, rng):
    image = twins.photograph(24)
    space = build_space(device, shape=image.shape)
    psf = torch.ones(3, 3, dtype=torch.float64, device=device, requires_grad=True)
    matrix = torch.eye(16, dtype=torch.float64, device=device, requires_grad=True)
    blur, transform = (
        cs.CirculantOperator.from_psf(space, psf),
        cs.DoublySparseTransform(space, matrix, 4),
    )
    blur.norm(), transform.inverse.norm()
    psf.data[1, 1], matrix.data[1, 2] = 9, 0.5
    constant_blur = cs.CirculantOperator.from_psf(space, to_host(psf))
    constant_transform = cs.DoublySparseTransform(space, to_host(matrix), 4)
    data = blur(image)
    for solve in (
        lambda forward, prior: cs.solve_l1(forward, data, analysis=prior, weight=1.0, tol=0.05),
        lambda forward, prior: cs.reconstruct(2 * forward, data, transform=prior, maxiter=3),
    ):
        result = solve(blur, transform).x
        assert not result.data.requires_grad
        assert_close(to_host(result), to_host(solve(constant_blur, constant_transform).x), 1e-5)
    for operator in blur, transform:
        cs.save(tmp_path / "operator.npz", operator)
        assert_close(to_host(cs.load(tmp_path / "operator.npz")(image)), to_host(operator(image)))


def test_a_proximal_accepts_a_tensor_that_requires_gradients(device, rng):
    x = draw_tensor(rng, IMAGE_SHAPE, False, device)
    proximal = cs.functionals.L1Norm(odl.rn(IMAGE_SHAPE, impl="pytorch", device=device)).proximal(
        0.5
    )
    assert_close(to_host(proximal(x)), to_host(x - x.clip(-0.5, 0.5)))
