"""The interface of a prior."""

from typing import Any

import numpy as np

from ..solvers.admm import AdmmParameters

type Denoised = tuple[np.ndarray, Any]


class Prior:
    """A denoiser, which for a convex penalty R is the proximal map of ``threshold * R``.

    A prior is immutable. What it carries from call to call is in an explicit state.
    """

    name = ""
    is_convex = False
    admm_parameters = AdmmParameters()

    def create_state(self, image: np.ndarray) -> Any:
        """Return the state for a first call, given an estimate of the image."""
        return None

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        """Return the denoised image and the next state; the arguments stay unchanged."""
        raise NotImplementedError
