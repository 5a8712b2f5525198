"""Sparsity in a short-time Fourier transform, for signals that oscillate."""

from typing import Any

import numpy as np
import scipy.fft

from ..core import arrays
from ..core.shrinkage import smooth_gain
from .base import Denoised, Prior
from .patches import CONSTANTS

_OVERLAP = 4  # windows that cover each sample


class SpectralPrior(Prior):
    """Shrinks the spectra of overlapping windows of ``window_length`` samples along ``axis``.

    The state is the last result's extrapolation beyond both ends, which avoids a discontinuity.
    """

    admm_parameters = CONSTANTS.admm_parameters

    def __init__(self, axis: int, window_length: int) -> None:
        self.name = f"Fourier windows of {window_length} samples"
        self._axis, self._hop = axis, window_length // _OVERLAP
        window = np.sin(np.pi * (np.arange(window_length) + 0.5) / window_length) ** 2
        self._window = (window / np.linalg.norm(window)).astype(np.float32)

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        signal, hop, length = np.moveaxis(image, self._axis, -1), self._hop, len(self._window)
        interior = np.s_[..., length : length + signal.shape[-1]]
        padded_shape = (*signal.shape[:-1], -(-signal.shape[-1] // hop) * hop + 2 * length)
        padded = np.zeros(padded_shape, signal.dtype) if state is None else state.copy()
        padded[interior] = signal
        frames = np.lib.stride_tricks.sliding_window_view(padded, length, -1)[..., ::hop, :]
        spectra = scipy.fft.fft(frames * self._window, 2 * length)
        spectra *= smooth_gain(np.abs(spectra / (CONSTANTS.spectral_threshold * threshold)) ** 2)
        frames = arrays.in_field(scipy.fft.ifft(spectra)[..., :length], np.iscomplexobj(signal))
        frames = (frames * (hop * self._window)).reshape(*frames.shape[:-1], _OVERLAP, hop)
        result = np.zeros_like(padded).reshape(*signal.shape[:-1], -1, hop)
        for index in range(_OVERLAP):
            result[..., index : index + frames.shape[-3], :] += frames[..., index, :]
        padded = result.reshape(padded_shape)
        return np.ascontiguousarray(np.moveaxis(padded[interior], -1, self._axis)), padded
