"""`learn_prior`, judged by what its priors do in `solve_l1` and `denoise_image`."""

import numpy as np
import odl
import pytest
import twins
from odl.applications import tomo
from twins import assert_close, draw

import odl_circsense as cs

torch = pytest.importorskip("torch")
DEVICES = ["cpu", "cuda:0"][: 1 + torch.cuda.is_available()]


def draw_steps(rng, size):
    return np.cumsum(draw(rng, size) * (rng.random(size) < 0.04))


@pytest.mark.parametrize("device", DEVICES)
def test_training_lowers_the_error_on_another_signal(device, rng):
    training, truth = draw_steps(rng, 5000), draw_steps(rng, 3000)
    noisy, priors = truth + 0.3 * draw(rng, 3000), []
    options = {"noise": 0.3, "patch_shape": 8, "density": 0.4, "device": device, "rng": 0}
    result = cs.learn_prior(training, maxiter=50, callback=priors.append, **options)
    first, last = (
        twins.psnr(cs.denoise_image(noisy, noise=0.3, prior=prior), truth)
        for prior in (priors[0], result.prior)
    )
    assert last > first + 1 and len(priors) == len(result.history) == result.niter == 50
    assert result.prior.matrix.nnz == int(0.4 * 64)
    assert_close(np.linalg.norm(result.prior.matrix.toarray(), axis=1), np.ones(8), 1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.slow
def test_an_operator_on_the_device_gives_the_same_errors_as_numpy(device, dtype):
    histories = []
    for options, training_device in ({}, "cpu"), ({"impl": "pytorch", "device": device}, device):
        space = odl.tensor_space((48, 48), dtype=dtype, **options)
        scanner = cs.MaskedFourierTransform(space, cs.variable_density_mask((48, 48), 0.3, rng=0))
        options = {"forward": scanner, "patch_shape": 3, "device": training_device, "rng": 0}
        histories.append(cs.learn_prior(twins.photograph(), maxiter=2, **options).history)
    assert_close(*histories, 0.01)


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_gradient_of_the_solver_matches_finite_differences(is_complex, rng):
    from odl_circsense.learning.prior_examples import Examples, ExampleSource, TrainingImages
    from odl_circsense.learning.prior_training import TrainablePrior
    from odl_circsense.solvers.analysis_pdhg import start_analysis

    image, model = twins.photograph(), TrainablePrior(cs.load_default_prior(), "cpu")
    sensing = cs.design_sensing((odl.cn if is_complex else odl.rn)((24, 24)), image, 0.4, rng=0)
    source = ExampleSource(TrainingImages([image], model.patch_shape, rng), sensing, 0.02, rng)
    examples = Examples._make(map(torch.from_numpy, source.draw_examples(2, model.rows)))

    def compute_loss():
        problem = model.build_problem(source, examples)
        state = start_analysis(problem, examples.initial_image)
        state = model.run_solver(problem, state, examples.weight, [9])
        return (state.image - examples.truth).abs().square().mean()

    parameter = model.parameters[-2]  # the bias of the output layer
    (gradient,) = torch.autograd.grad(compute_loss(), parameter)
    with torch.no_grad():
        parameter += 0.02 * gradient / gradient.norm()
        higher = compute_loss()
        parameter -= 0.04 * gradient / gradient.norm()
        assert float(higher - compute_loss()) / 0.04 == pytest.approx(
            float(gradient.norm()), rel=0.05
        )


@pytest.mark.slow
def test_the_prior_has_no_unit():
    def train(unit, gain):
        forward = gain * cs.random_sensing(odl.rn((64, 64)), 0.4, rng=0)
        options = {"noise": 0.01 * unit * gain, "patch_shape": 3, "maxiter": 3, "rng": 0}
        return cs.learn_prior(unit * twins.photograph(), forward=forward, device="cpu", **options)

    assert_close(train(1e-20, 1e7).history, train(1.0, 1.0).history, 0.01)


@pytest.mark.parametrize(
    ("shape", "is_complex", "patch_shape"),
    [((90,), True, (16,)), ((30, 30, 3), False, (5, 5)), ((12, 12, 12), False, (4, 4, 4))],
)
@pytest.mark.slow
def test_one_example_of_any_kind_gives_a_denoiser(shape, is_complex, patch_shape, rng):
    image = np.cos(np.indices(shape).sum(0) / 6) * (1j if is_complex else 1)
    prior, noise = cs.learn_prior(image, maxiter=2, rng=0).prior, 0.2 * draw(rng, shape, is_complex)
    assert prior.patch_shape == patch_shape
    denoised = cs.denoise_image(image + noise, noise=noise.std(), prior=prior)
    assert np.linalg.norm(denoised - image) < 0.7 * np.linalg.norm(noise)


def test_resuming_through_a_ray_transform_starts_from_the_given_prior():
    space, initial = odl.uniform_discr([-1, -1], [1, 1], (64, 64)), cs.load_default_prior()
    ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, 8), impl="skimage")
    result = cs.learn_prior(twins.photograph(), forward=ray, init=initial, maxiter=1, rng=0)
    resumed = cs.learn_prior(twins.photograph(), init=result, maxiter=1, rng=0).prior
    assert 0 < abs(resumed.matrix - initial.matrix).max() < 0.05
    assert 0 < abs(resumed.rule.output_matrix - initial.rule.output_matrix).max() < 0.05


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"images": np.ones((20, 20))}, ValueError, "only constant ones"),
        ({"images": np.full((20, 20), np.nan)}, ValueError, "images must be finite"),
        ({"patch_shape": 21}, ValueError, "patch_shape must give a patch that fits"),
        ({"stride": 9}, ValueError, "stride must be at most"),
        ({"forward": odl.IdentityOperator(odl.rn((30, 30)))}, ValueError, "at least as large"),
        ({"forward": np.eye(3)}, TypeError, "forward must be a linear odl.Operator"),
        ({"noise": [0.1, 0.2]}, ValueError, "noise one level for each"),
        ({"init": np.eye(25)}, TypeError, "init must be a LearnedPrior"),
        ({"init": cs.load_default_prior(), "stride": 2}, ValueError, "omitted with init"),
        ({"device": "abacus"}, ValueError, "device must be available"),
    ],
)
def test_invalid_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        cs.learn_prior(**{"images": np.eye(20), "maxiter": 1} | options)
