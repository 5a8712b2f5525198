"""Photon noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import checks
from .estimation import estimate_read_noise
from .settings import NoiseSettings


@dataclass(frozen=True, eq=False)
class Poisson:
    """Data that are ``gain * counts + read noise``, for counts of mean ``A x + background``.

    Parameters
    ----------
    background : float or array
        The expected counts that do not come from the image: dark current, scatter, randoms.
    gain : float
        Data units for each count.
    read_noise : float
        The standard deviation of added Gaussian noise, in data units. If it is zero and the data
        have negative values, it is estimated from those.

    Examples
    --------
    >>> Poisson(background=3, gain=0.5)
    Poisson(background=3, gain=0.5, read_noise=0.0)
    """

    background: Any = 0.0
    gain: float = 1.0
    read_noise: float = 0.0

    def __post_init__(self) -> None:
        checks.number("gain", self.gain, positive=True)
        checks.number("read_noise", self.read_noise)


def check_noise(noise: Any, *, is_complex: bool) -> float | Poisson | None:
    """Return a caller's ``noise`` as None, a standard deviation or a `Poisson`."""
    if isinstance(noise, str):
        checks.choice("noise", noise, ["poisson"])
        noise = Poisson()
    if not isinstance(noise, Poisson):
        return None if noise is None else checks.number("noise", noise)
    if is_complex:
        raise ValueError("noise must not be Poisson for complex data, which are not counts")
    return noise


def describe_noise(
    noise: float | Poisson | None, data: np.ndarray, *, has_data_weights: bool
) -> NoiseSettings:
    """Return the stated noise model. Negative counts reveal read noise that was not stated."""
    if not isinstance(noise, Poisson):
        return NoiseSettings(has_data_weights=has_data_weights)
    return NoiseSettings(
        likelihood="poisson",
        has_data_weights=has_data_weights,
        gain=float(noise.gain),
        read_noise=float(noise.read_noise) or estimate_read_noise(data),
        background=None if np.ndim(noise.background) else float(noise.background),
    )
