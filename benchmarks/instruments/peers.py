"""Standard methods, each scored at the setting that is best by the truth."""

import numpy as np
import pywt
import scipy.ndimage as ndi
import scipy.optimize
import scipy.signal

from .problem import MAX_SCORE_DB

_TV_SMOOTHING = 3e-3  # relative to the peak of the truth


def _compute_smoothed_tv(image):
    """Return isotropic total variation and its gradient."""
    differences = [np.diff(image, axis=a, append=image.take([-1], a)) for a in range(image.ndim)]
    norms = np.sqrt(sum(np.abs(d) ** 2 for d in differences) + _TV_SMOOTHING**2)
    gradient = -sum(np.diff(d / norms, axis=a, prepend=0) for a, d in enumerate(differences))
    return norms.sum(), gradient


def _apply_operator(operator, array):
    return operator(operator.domain.element(array.astype(operator.domain.dtype))).asarray()


def score_total_variation(problem):
    """Fit the true model by L-BFGS-B, and halve the weight until the score has passed its peak."""
    forward = problem.forward if problem.true_forward is None else problem.true_forward
    adjoint, shape = forward.adjoint, forward.domain.shape
    peak, dtype = float(np.abs(problem.truth).max()), np.result_type(problem.truth, float)
    data = problem.data.reshape(forward.range.shape) / peak
    whitening = np.broadcast_to(peak * np.sqrt(problem.true_weights), data.shape)

    probe = np.random.default_rng(0).normal(size=shape).astype(dtype)
    response = _apply_operator(forward, probe)
    # ODL's adjoint includes cell volumes; this factor turns it into the transpose.
    adjoint_factor = np.vdot(response, response).real
    adjoint_factor /= np.vdot(probe, _apply_operator(adjoint, response)).real
    mean_curvature = np.sum(np.abs(whitening * response) ** 2) / probe.size

    def compute_objective(vector, weight):
        image = vector.view(dtype).reshape(shape)
        residual = whitening * (_apply_operator(forward, image) - data)
        magnitudes = np.abs(residual)
        clipped = magnitudes.clip(max=problem.huber_threshold)
        loss = np.sum(clipped * (magnitudes - clipped / 2), dtype=float)
        influence = whitening * residual * clipped / (magnitudes + 1e-300)
        penalty, gradient = _compute_smoothed_tv(image)
        scale = 1 / (mean_curvature * weight)
        gradient = gradient + scale * adjoint_factor * _apply_operator(adjoint, influence)
        return scale * loss + penalty, gradient.astype(dtype).ravel().view(float)

    vector, best_score = np.zeros(shape, dtype).ravel().view(float), -np.inf
    bounds = scipy.optimize.Bounds(0, np.inf) if problem.options.get("nonnegative") else None
    options = {"maxiter": 150, "ftol": 1e-9, "maxcor": 6}
    for weight in np.geomspace(2, 2**-16, 18):
        vector = scipy.optimize.minimize(
            compute_objective, vector, (weight,), "L-BFGS-B", True, bounds=bounds, options=options
        ).x
        score = problem.score_image(peak * vector.view(dtype).reshape(shape)[problem.window])
        best_score = max(best_score, score)
        if best_score >= MAX_SCORE_DB or (weight < 0.2 and score < best_score - 0.3):
            break
    return best_score


def blur_light(image, psf):
    return scipy.signal.fftconvolve(image, psf, "same").clip(0)


def score_richardson_lucy(psf, background, problem):
    """Stop at the best iteration up to 512, and apply the best Gaussian filter."""
    counts, scores = problem.data + background, []
    image, sensitivity = (
        np.full(counts.shape, counts.mean()),
        blur_light(np.ones(counts.shape), psf),
    )
    for iteration in range(1, 513):
        ratios = counts / (blur_light(image, psf) + background + 1e-9)
        image = image * blur_light(ratios, psf) / sensitivity
        if iteration.bit_count() <= 2:
            scores += [problem.score_image(ndi.gaussian_filter(image, s)) for s in (0, 0.5, 1, 2)]
    return max(scores)


def transform_centred(image, inverse=False):
    """Return the unitary 2D DFT with the origin at the centre in both domains."""
    transform, axes = np.fft.ifft2 if inverse else np.fft.fft2, (-2, -1)
    return np.fft.fftshift(transform(np.fft.ifftshift(image, axes), norm="ortho"), axes)


def score_pocs(problem):
    """Alternate between the measured k-space and the phase of its 17 central lines."""
    mask = problem.forward.mask
    kspace, middle = np.zeros(mask.shape, complex), len(mask) // 2
    kspace[mask] = problem.data
    window = np.pad(np.hanning(17), (middle - 8, middle - 9))[:, None]
    image = transform_centred(window * kspace, inverse=True)
    phase = np.exp(1j * np.angle(image))
    for _ in range(20):
        estimate = transform_centred(np.abs(image) * phase)
        image = transform_centred(np.where(mask, kspace, estimate), inverse=True)
    return problem.score_image(image)


def score_fourier_lasso(problem):
    """Run iterative soft thresholding of the spectrum with a falling threshold."""
    forward, signal, scores = problem.forward, np.zeros(problem.truth.shape), []
    for threshold in np.geomspace(100, 0.5, 300):
        residual = problem.data - forward(signal).asarray()
        signal = signal + forward.adjoint(residual).asarray() / forward.norm() ** 2
        signal = np.fft.irfft(pywt.threshold(np.fft.rfft(signal) + 1e-30, threshold))
        scores.append(problem.score_image(signal))
    return max(scores)


def score_best_peer(problem):
    return max(score_peer(problem) for score_peer in [score_total_variation, *problem.other_peers])
