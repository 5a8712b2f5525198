"""The grid of the unknown, which may be padded or finer than the caller's image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import checks

type Padding = tuple[tuple[int, int], ...]

BOUNDARIES = "extended", "zero", "periodic"


@dataclass(frozen=True)
class ReconstructionGrid:
    """A discretization of the unknown that does not depend on the image size.

    Attributes
    ----------
    boundary : {"extended", "zero", "periodic"} or None
        The scene outside the image: unknown and estimated, zero, or a periodic repetition.
        None for an operator that has no such choice.
    oversampling_factor : int
        Grid cells per image pixel on each axis. The result is their mean.
    use_nominal_geometry : bool
        Whether rays follow the operator's ``geometry`` where its back end deviates from it.
    """

    boundary: str | None = None
    oversampling_factor: int = 1
    use_nominal_geometry: bool = False

    def __post_init__(self) -> None:
        checks.choice("boundary", self.boundary or "zero", BOUNDARIES)
        checks.integer("oversampling_factor", self.oversampling_factor, 1, 4)


@dataclass(frozen=True)
class GridMapping:
    """Converts between the caller's image and a padded, oversampled grid."""

    padding: Padding = ()
    oversampling_factor: int = 1

    def expand_image(self, image: np.ndarray, fill_value: complex | None = None) -> np.ndarray:
        """Pad with ``fill_value``, or by default with the edge values, and oversample."""
        if self.padding:
            options: dict[str, Any] = {"constant_values": fill_value}
            image = np.pad(
                image, self.padding, **{"mode": "edge"} if fill_value is None else options
            )
        for axis in range(image.ndim if self.oversampling_factor > 1 else 0):
            image = image.repeat(self.oversampling_factor, axis)
        return image

    def reduce_image(self, image: np.ndarray) -> np.ndarray:
        """Average over the caller's pixels and remove the padding."""
        if (factor := self.oversampling_factor) > 1:
            split_shape = [side for size in image.shape for side in (size // factor, factor)]
            image = image.reshape(split_shape).mean(tuple(range(1, len(split_shape), 2)))
        return image[tuple(slice(before, -after or None) for before, after in self.padding)]

    def convert_image(self, image: np.ndarray, source: GridMapping) -> np.ndarray:
        """Convert an image on the grid of ``source``; equal padding keeps its content."""
        if source.padding != self.padding:
            return self.expand_image(source.reduce_image(image))
        image = GridMapping((), source.oversampling_factor).reduce_image(image)
        return GridMapping((), self.oversampling_factor).expand_image(image)

    def compute_gradient_norms(self, image: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        """Return each pixel's gradient norm on ``axes``; in the padding, only across the border.

        Edges that merely continue into the padding thus cost nothing.
        """
        squares = np.zeros(image.shape, np.float32)
        for axis in axes:
            window = [
                slice(before, -after or None)
                for before, after in self.padding or [(0, 0)] * image.ndim
            ]
            window[axis] = slice(None)
            lines = image[*window]
            squares[*window] += (
                np.abs(np.diff(lines, axis=axis, append=lines.take([-1], axis))) ** 2
            )
        return np.sqrt(squares)

    def get_boundary_pixels(self, image: np.ndarray) -> np.ndarray:
        """Return the caller's pixels that are adjacent to padding, or all without padding."""
        faces = [
            image.take(index, axis).ravel()
            for axis, widths in enumerate(self.padding)
            for index, width in zip((0, -1), widths, strict=True)
            if width
        ]
        return np.concatenate(faces) if faces else image
