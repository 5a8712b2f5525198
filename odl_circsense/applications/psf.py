"""From a picture of a point source to a point spread function."""

import numpy as np
import scipy.ndimage as ndi

from ..operators.kernel_axes import KernelAxes

_MIN_TAP_COUNT = 64  # the dimmest quarter of fewer cannot tell a dark level from the blur itself
_MIN_PEAK_RATIO = 15.0  # deviations from the dark level to the peak; a random aperture has fewer
_MAX_DARK_VARIATION = 0.05  # of a dark level, the most by which it varies beyond its noise
_Z_THRESHOLD = 4.0  # standard errors, which noise reaches in one of 16,000 taps
_WINDOWS = 3, 7, 15  # the sides over which ever fainter light is sought


def _estimate_dark_level(psf: np.ndarray) -> tuple[float, float]:
    """Return the level and the noise of a flat floor under the light; zeros if there is none."""
    if psf.size < _MIN_TAP_COUNT:
        return 0.0, 0.0
    count = 3**psf.ndim
    # Taps are chosen by their neighbours, so that their own noise does not bias the level.
    neighbour_mean = (count * ndi.uniform_filter(psf, 3, mode="mirror") - psf) / (count - 1)
    dim = np.abs(neighbour_mean - np.quantile(neighbour_mean, 0.1))
    dim = dim <= np.quantile(dim, 0.25)
    level, upper = np.quantile(psf[dim], [0.5, 0.84])
    spread, noise = upper - level, np.quantile(np.abs(psf - neighbour_mean)[dim], 0.68)
    is_flat = level > -spread and spread <= max(
        2 * noise, _MAX_DARK_VARIATION * level
    )  # and no negative lobe
    has_peak = psf.max() - level > max(_MIN_PEAK_RATIO * spread, level)
    return (float(level), float(min(spread, noise))) if is_flat and has_peak else (0.0, 0.0)


def _denoise_taps(psf: np.ndarray, noise: float) -> np.ndarray:
    """Keep the taps that stand out of the noise, smooth the faint tails, and clear the rest."""
    faint = np.abs(psf) <= _Z_THRESHOLD * noise
    result = np.where(faint, 0, psf)
    for side in _WINDOWS:
        window = np.minimum(side, psf.shape)
        fraction, light = (
            ndi.uniform_filter(values, window, mode="constant")
            for values in (1.0 * faint, psf * faint)
        )
        signal_mask = faint & (
            light > _Z_THRESHOLD * noise * np.sqrt(fraction.clip(0) / window.prod())
        )
        result[signal_mask] = (
            psf[signal_mask] if side == _WINDOWS[0] else light[signal_mask] / fraction[signal_mask]
        )
        faint &= ~signal_mask
    return result


def _calibrate_item(psf: np.ndarray) -> np.ndarray:
    level, noise = _estimate_dark_level(psf)
    light = _denoise_taps(psf - level, noise) if noise else psf - level
    if not light.sum() > 1e-6 * np.abs(light).sum():
        raise ValueError(
            f"psf must have a positive sum in each colour or item, got {light.sum():.3g}; for a "
            "filter that is no blur, use reconstruct with a ConvolutionOperator"
        )
    return light / light.sum()


def calibrate_psf(psf: np.ndarray, layout: KernelAxes) -> np.ndarray:
    """Return each colour's PSF without dark level and noise, and with a sum of one.

    Even sides get a last tap of zero, which makes tap ``size // 2`` the middle one.
    """
    result = psf.astype(float)
    items = layout.batch_first(result)
    for index in np.ndindex(items.shape[: len(layout.across)]):
        items[index] = _calibrate_item(items[index].squeeze()).reshape(items[index].shape)
    return np.pad(
        result, [(0, int(i in layout.along and n % 2 == 0)) for i, n in enumerate(psf.shape)]
    )
