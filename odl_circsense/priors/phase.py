"""A complex image as a real image times a smooth phase."""

from typing import Any

import numpy as np
import scipy.ndimage

from .base import Denoised, Prior

_PHASE_RESOLUTION = 16  # the image side over the standard deviation of the Gaussian filter
_REFINEMENT_COUNT = 3  # each pass removes bias that edges of the magnitude leave in the phase


class SmoothPhasePrior(Prior):
    """Applies a real ``prior`` to the part of ``image + offset`` along its low-resolution phase.

    The part in quadrature is set to zero, which gives k-space its conjugate symmetry.
    """

    def __init__(self, prior: Prior, axes: list[int], offset: complex) -> None:
        self._prior, self._axes, self._offset = prior, axes, offset
        self.name, self.is_convex = prior.name, prior.is_convex
        self.admm_parameters = prior.admm_parameters

    def _estimate_phase(self, image: np.ndarray) -> np.ndarray:
        widths = [image.shape[axis] / _PHASE_RESOLUTION for axis in self._axes]
        phase = np.ones_like(image)
        for _ in range(_REFINEMENT_COUNT):
            smoothed = scipy.ndimage.gaussian_filter(image * phase.conj(), widths, axes=self._axes)
            phase *= np.sign(smoothed + np.float32(1e-20))
        return phase

    def create_state(self, image: np.ndarray) -> Any:
        image = image + self._offset
        phase = self._estimate_phase(image)
        return phase, self._prior.create_state((image * phase.conj()).real)

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        phase, inner_state = state
        real_image = np.ascontiguousarray(((image + self._offset) * phase.conj()).real)
        real_image, inner_state = self._prior.denoise_image(real_image, threshold, inner_state)
        return real_image * phase - self._offset, (phase, inner_state)
