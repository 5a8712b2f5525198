"""One iteration of scaled ADMM between two proximal maps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core import arrays
from ..core.arrays import Array

type Proximal = Callable[[Array, Any], tuple[Array, Any]]
"""Maps a point and a warm start to the result and the next warm start."""


@dataclass(frozen=True)
class AdmmParameters:
    """The defaults give textbook ADMM."""

    relaxation: float = 1.0
    momentum: float = 0.0
    dual_decay: float = 1.0


class AdmmState(NamedTuple):
    """The outputs of the two maps, the scaled dual variable, and the maps' warm starts."""

    denoised: Array
    previous_denoised: Array
    least_squares_estimate: Array
    dual: Array
    data_state: Any = None
    prior_state: Any = None


def step_admm(
    state: AdmmState, fit_data: Proximal, denoise_image: Proximal, parameters: AdmmParameters
) -> AdmmState:
    """Update the least-squares estimate, the denoised image and the dual variable."""
    momentum, relaxation, decay = parameters.momentum, parameters.relaxation, parameters.dual_decay
    extrapolated = arrays.combine(1 + momentum, state.denoised, -momentum, state.previous_denoised)
    estimate, data_state = fit_data(extrapolated - state.dual, state.data_state)
    noisy = arrays.combine(relaxation, estimate, 1 - relaxation, state.denoised) + state.dual
    denoised, prior_state = denoise_image(noisy, state.prior_state)
    dual = arrays.combine(decay, noisy, -decay, denoised)
    return AdmmState(denoised, state.denoised, estimate, dual, data_state, prior_state)
