"""A change of variable that makes photon noise in the image independent of the intensity."""

from typing import NamedTuple

import numpy as np


class VarianceStabilizer(NamedTuple):
    """``u = 2 sqrt(c) (sqrt(x + c) - sqrt(c))`` for ``x >= 0`` and the offset c, and x below zero.

    A uniform threshold on u is proportional to ``sqrt(x + c)`` on x. Without an offset, u is x.
    """

    offset: float | None

    def encode_image(self, image: np.ndarray) -> np.ndarray:
        if self.offset is None:
            return image
        return image.clip(max=0) + 2 * self.offset * (np.sqrt(1 + image.clip(0) / self.offset) - 1)

    def decode_image(self, image: np.ndarray) -> np.ndarray:
        return image if self.offset is None else image + image.clip(0) ** 2 / (4 * self.offset)

    def compute_slopes(self, image: np.ndarray) -> np.ndarray:
        """Return ``dx / du`` at a stabilized image."""
        return 1 + image.clip(0) / (2 * (self.offset or np.inf))

    def compute_squared_slope(self, intensity: float) -> float:
        """Return ``(dx / du)^2`` at an intensity x."""
        return 1 + max(intensity, 0) / (self.offset or np.inf)
