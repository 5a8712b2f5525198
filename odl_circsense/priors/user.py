"""A caller's denoiser as a prior."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import arrays, checks
from .base import Denoised, Prior


class UserPrior(Prior):
    """Calls ``denoise(image, sigma)`` on ``scale * (image + offset)``, in the caller's dtype."""

    name = "the given denoiser"

    def __init__(
        self, denoise: Callable[..., object], scale: float, offset: complex, *, is_single: bool
    ) -> None:
        self._denoise, self._scale, self._offset, self._is_single = (
            denoise,
            scale,
            offset,
            is_single,
        )

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        argument = (arrays.cast(image, single=self._is_single) + self._offset) * self._scale
        result = checks.array(
            "the result of prior",
            self._denoise(argument, threshold * self._scale),
            shape=image.shape,
            real=not arrays.is_complex(image),
        )
        return (result / self._scale - self._offset).astype(image.dtype), None
