"""Line integrals through a plane image, equal to those of ASTRA's CPU projectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import arrays
from ..core.arrays import Array
from .base import ArrayOperator
from .fan_beam import FanRays
from .parallel_beam import ParallelRays


def is_planar(ray: Any) -> bool:
    """Tell whether one of ODL's ray transforms has a `Projector`."""
    return ray.domain.is_real and ray.domain.ndim == ray.range.ndim == 2


def _compute_rays(geometry: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a point and a unit direction for each view and detector."""
    angles, detectors = geometry.angles, geometry.det_grid.coord_vectors[0]
    # Shift functions take a vector of angles, so ODL's own broadcasting cannot be used.
    offsets = np.einsum(
        "vab,db->vda", geometry.rotation_matrix(angles), geometry.detector.surface(detectors)
    )
    points = geometry.det_refpoint(angles).reshape(-1, 1, 2) + offsets
    if hasattr(geometry, "src_radius"):
        directions = geometry.src_position(angles).reshape(-1, 1, 2) - points
    else:
        directions = geometry.det_to_src(angles, detectors[0]).reshape(-1, 1, 2) + 0 * points
    return points, directions / np.linalg.norm(directions, axis=-1, keepdims=True)


class Projector(ArrayOperator):
    """The ray transform for one of ODL's parallel or fan geometries, computed on the CPU.

    In each row or column, a ray combines two pixels: by Joseph's linear interpolation for parallel
    beams, and by its lengths within the pixels for fan beams.
    """

    def __init__(self, space: Any, data_space: Any, geometry: Any) -> None:
        super().__init__(space, data_space)
        points, steps = _compute_rays(geometry)
        points, steps = (points - space.grid.min_pt) / space.cell_sides, steps / space.cell_sides
        is_steep = np.abs(steps[..., 0]) >= np.abs(steps[..., 1])
        self._lengths = (1 / np.abs(steps).max(axis=-1)).astype(np.float32)
        self._bundles: list[tuple[np.ndarray, int, FanRays | ParallelRays]] = []
        # Rays that are not steep are traced through the transposed image.
        for mask, order in (is_steep, 1), (~is_steep, -1):
            (row, column), (down, across) = points[mask].T[::order], steps[mask].T[::order]
            slopes, shape, width = across / down, space.shape[::order], mask.shape[1]
            starts = column - slopes * row
            rays = (
                FanRays(starts, slopes, shape)
                if hasattr(geometry, "src_radius")
                else ParallelRays(starts.reshape(-1, width), slopes[::width], shape)
            )
            self._bundles.append((np.flatnonzero(mask), order, rays))

    def apply(self, x: Array) -> Array:
        result, image = np.empty(self.target.shape, np.float32), arrays.to_numpy(x)
        for indices, order, rays in self._bundles:
            result.put(indices, rays.project_image(image if order == 1 else image.T))
        return arrays.like(result * self._lengths, x)

    def apply_transpose(self, y: Array) -> Array:
        data = (arrays.to_numpy(y) * self._lengths).astype(np.float32, copy=False)
        steep, flat = (
            rays.backproject_data(data.take(indices)) for indices, _, rays in self._bundles
        )
        return arrays.like(steep + flat.T, y)

    def matches(self, apply: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Tell whether another projection is this one, as far as single precision allows.

        ASTRA accumulates its positions, so its error grows with the side.
        """
        image = np.random.default_rng(0).standard_normal(self.source.shape, np.float32)
        result = self.apply(image)
        error, size = np.abs(apply(image) - result).mean(), np.abs(result).mean()
        return bool(error < 1e-4 * max(*image.shape, 200) * size)
