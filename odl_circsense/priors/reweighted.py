"""A caller's `LearnedPrior` as a denoiser."""

import math
from typing import Any

import numpy as np
import odl

from ..core import arrays
from ..core.arrays import Shape
from ..core.threads import serial_blas
from ..l1.data_model import DataModel
from ..l1.reweighted import CONSTANTS as REWEIGHTING
from ..l1.reweighted import ReweightedSolver
from ..operators.algebra import Identity
from .base import Denoised, Prior
from .learned import LearnedPrior, compute_rms, compute_scale


class ReweightedPrior(Prior):
    """Continues the reweighted l1 solve of a denoising problem for ``update_count`` updates."""

    name = "the learned prior"

    def __init__(
        self, prior: LearnedPrior, shape: Shape, axes: Shape, *, is_complex: bool, update_count: int
    ) -> None:
        space = odl.tensor_space(shape, dtype=arrays.dtype_name(single=True, complex_=is_complex))
        self._prior, self._transform = prior, prior.build_transform(space, axes=axes)
        self._model, self._update_count = DataModel(Identity(space)), update_count

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        """The state is the dual variable of the coefficients, with the last residual."""
        noisy = self._transform.source.native(image / threshold)
        solver = ReweightedSolver(self._prior, self._transform, self._model, noisy)
        with serial_blas():
            magnitudes = np.abs(self._transform.apply(noisy))
            power = float(np.mean(compute_rms(magnitudes, self._prior.ndim) ** 2))
            weight = 1 / compute_scale(math.sqrt(max(power - 1, 0)), 1.0)
            start = solver.start(noisy)
            if state is not None:
                dual, residual = state
                estimate, gradient = noisy - residual, -residual / weight
                iterates = start.iterates._make([estimate, estimate, dual, gradient, gradient])
                start = start._replace(iterates=iterates)
            solver.reset(start, weight)
            for _ in range(self._update_count * REWEIGHTING.interval):
                solver.step()
        iterates = solver.state.iterates
        denoised = (iterates.image * threshold).astype(image.dtype)
        return denoised, (iterates.coefficient_dual, noisy - iterates.image)
