"""Train a circulant kernel and a prior in turn for the reconstruction error. It needs PyTorch.

The kernel starts as that of `design_sensing`, and keeps its phases and rows. What is trained is a
gain as a function of the frequency, which carries over to images of any size.
"""

import numpy as np
import odl
import pywt
import scipy.sparse
import torch

import odl_circsense as cs

KNOTS = np.array([0.03, 0.1, 0.17, 0.25, 0.35, 0.5, 0.7])  # cycles per pixel
CROP_SIDE = 32


def apply_gains(sensing, log_gains):
    """Return the kernel with its spectrum multiplied by a function of the frequency."""
    radius = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, sensing.domain.shape), indexing="ij"))
    basis = np.stack([np.interp(radius, KNOTS, row) for row in np.eye(len(KNOTS))], axis=-1)
    gains = (torch.tensor(basis) @ log_gains).exp()
    kernel = torch.fft.ifft2(torch.fft.fft2(torch.tensor(sensing.kernel)) * gains).real
    return kernel / kernel.norm()


def build_sensing(shape, images, ratio, log_gains, rng):
    designed = cs.design_sensing(odl.rn(shape), images, ratio, rng=rng)
    kernel = apply_gains(designed, log_gains).detach().numpy()
    return cs.CirculantOperator(designed.domain, kernel, designed.mask)


def train_gains(images, ratio, prior, log_gains, step_count, rng):
    """Lower the error by autograd through the kernel.

    An l1 solution also minimizes the quadratic penalty with the weights ``w / |c|``. On a small
    crop that problem has a dense solution, which is differentiable.
    """
    space, optimizer = odl.rn((CROP_SIDE,) * 2), torch.optim.Adam([log_gains], 0.03)
    units = np.eye(space.size).reshape(-1, *space.shape)
    transform, unit_space = prior.build_transform(space), odl.rn(units.shape, impl="pytorch")
    rows = scipy.sparse.vstack(
        [scipy.sparse.csr_array(transform(u).asarray().reshape(1, -1)) for u in units]
    )
    designs = [cs.design_sensing(space, images, ratio, rng=rng) for _ in range(4)]
    for index, crop in enumerate(cs.sample_patches(images, CROP_SIDE, step_count, rng=rng)):
        designed = designs[index % len(designs)]
        kernel = apply_gains(designed, log_gains)
        sensing = cs.CirculantOperator(space, kernel.detach().numpy(), designed.mask)
        coefficients = cs.solve_l1(sensing, sensing(crop), prior=prior, tol=0.06).coefficients
        sizes = np.abs(coefficients.asarray())
        curvatures = prior.compute_weights(coefficients) / (sizes + 0.3 * sizes[..., 1:].mean())
        hessian = torch.tensor((rows * curvatures.ravel() @ rows.T).toarray())
        columns = cs.CirculantOperator(unit_space, kernel, designed.mask)(units).data
        gram = columns @ columns.T * (1e6 * hessian.diagonal().mean())  # exact data
        truth = torch.tensor(crop.ravel())
        error = torch.linalg.solve(hessian + gram, hessian @ truth)
        optimizer.zero_grad()
        (error.square().mean() + 1e-4).log().backward()
        optimizer.step()


def train_coupled(images, ratio, step=1, round_count=2):
    """Return the logarithmic gains and the prior."""
    rng, prior = np.random.default_rng(0), cs.load_default_prior()
    log_gains = torch.zeros(len(KNOTS), dtype=torch.float64, requires_grad=True)
    for _ in range(round_count):
        train_gains(images, ratio, prior, log_gains, 32 // step**2, rng)
        options = {"init": prior, "learning_rate": 0.003, "maxiter": 100 // step**2, "rng": rng}
        sensing = build_sensing((64, 64), images, ratio, log_gains, rng)
        prior = cs.learn_prior(images, forward=sensing, noise=0.0, **options).prior
    return log_gains.detach(), prior


def main(step=1, picture="coupled_training.png"):
    training = [pywt.data.ascent() / 255, pywt.data.aero() / 255]
    image = pywt.data.camera()[:: 2 * step, :: 2 * step] / 255
    log_gains, prior = train_coupled(training, 0.25, step)
    cases = {"designed": (0 * log_gains, cs.load_default_prior()), "coupled": (log_gains, prior)}
    for name, (gains, prior) in cases.items():
        sensing = build_sensing(image.shape, training, 0.25, gains, 0)
        result = cs.solve_l1(sensing, sensing(image), prior=prior)
        print(f"{name}: {cs.psnr(result.x, image):.2f} dB")
    cs.plot.comparison(image, result).savefig(picture)
    return cs.psnr(result.x, image)


if __name__ == "__main__":
    main()
