"""The noise level of an image that is measured pixel by pixel."""

import numpy as np

_DIFFERENCE_ORDER, _SEGMENT_LENGTH = 4, 32
_QUANTILE = 0.1
_QUANTILE_BIAS = 0.78  # the value of that quantile for white noise of variance one


def estimate_noise_from_differences(image: np.ndarray, deviations: np.ndarray) -> float:
    """Estimate white noise from the high-order differences in the smoothest segments of an image.

    Held-out pixels cannot reveal noise that is weaker than the texture. ``deviations`` are those
    of the pixels at a noise level of one. The result is zero if the differences are not noise.
    """
    axis = int(np.argmax(image.shape))
    if image.shape[axis] < 16 or image.size < 20 * _SEGMENT_LENGTH:
        return 0.0
    image, deviations = np.moveaxis(image, axis, 0), np.moveaxis(deviations, axis, 0)
    taps = np.diff(np.eye(_DIFFERENCE_ORDER + 1), _DIFFERENCE_ORDER).ravel()
    count = len(image) - _DIFFERENCE_ORDER
    variances = sum(tap**2 * deviations[k : k + count] ** 2 for k, tap in enumerate(taps))
    squares = (np.abs(np.diff(image, _DIFFERENCE_ORDER, axis=0)) ** 2 / variances).ravel()
    segments = squares[: len(squares) - len(squares) % _SEGMENT_LENGTH].reshape(-1, _SEGMENT_LENGTH)
    lower, median = np.sqrt(np.quantile(segments.mean(axis=1), [_QUANTILE, 0.5])) / [
        _QUANTILE_BIAS,
        1,
    ]
    # Noise is stationary. Differences whose size varies widely belong to the image.
    is_noise = median < 2 * lower and np.mean(squares < 1e-8 * median**2) < 0.05
    return float(min(lower, median)) if is_noise else 0.0
