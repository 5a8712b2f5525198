"""Ray transforms: errors are correlated within views and detectors, and the grid is a choice."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import odl

from ..noise.correlated import DetectorLayout
from ..operators.base import ArrayOperator
from ..operators.foreign import Foreign
from ..operators.projector import Projector, is_planar
from ..operators.repairs import back_end, is_ray_transform
from .base import CONSTANTS, Structure
from .grid import Padding, ReconstructionGrid

_MIN_VIEW_COUNT = 10  # with fewer, holding out a whole view changes the problem too much


class RayStructure(Structure):
    """One of ODL's ray transforms, possibly applied after other operators; views come first."""

    native_boundary = "zero"
    channel_labels = sensor_layout = None

    def __init__(self, operator: ArrayOperator, rows: np.ndarray) -> None:
        super().__init__(operator, rows)
        ray: Any = getattr(operator, "operator", None)
        name = back_end(ray) if is_ray_transform(ray) else ""
        # Another back end may model additional physics, or support one grid only.
        is_known = name.startswith("astra") or (name == "skimage" and is_planar(ray))
        self._ray = ray if is_known else None
        self.boundaries = ("zero", "extended") if is_known else ("zero",)

    @cached_property
    def cg_tolerance(self) -> float:  # type: ignore[override]
        """Missing views, and more so a missing wedge, leave small eigenvalues that need steps."""
        if self.anisotropy_tensor is not None:
            return CONSTANTS.cg_tolerance
        return max(
            CONSTANTS.ray_cg_tolerance, self.sampling_ratio**2 * CONSTANTS.dense_ray_cg_tolerance
        )

    def get_block_coordinates(self) -> list[np.ndarray]:
        view_count, *detector_shape = self.operator.target.shape
        if view_count < _MIN_VIEW_COUNT:
            return super().get_block_coordinates()
        return [self.rows // math.prod(detector_shape)]

    @cached_property
    def detector_layout(self) -> DetectorLayout:
        shape = self.operator.target.shape[1:]
        return DetectorLayout(self.rows % math.prod(shape), shape)

    @cached_property
    def anisotropy_tensor(self) -> np.ndarray | None:
        """The second moment of the directions of the measured frequencies."""
        basis = self.basis
        if basis.axes[:2] != (0, 1):
            return None
        sizes = zip(basis.grid_shape, self.gram_spectrum.shape[-len(basis.axes) :], strict=True)
        axes = (np.fft.fftfreq(size)[:stored_size] for size, stored_size in sizes)
        frequencies = np.array(np.meshgrid(*axes, indexing="ij")[:2]).reshape(2, -1)
        radii = np.hypot(*frequencies).clip(1e-9)
        power = (self.gram_spectrum * basis.multiplicity).reshape(-1, len(radii)).sum(axis=0)
        moment = frequencies * (power * (radii < 0.25) / radii) @ frequencies.T
        smallest, largest = np.linalg.eigvalsh(moment)
        if not smallest < CONSTANTS.anisotropy_threshold * largest:
            return None
        moment += max(CONSTANTS.min_anisotropy * largest - smallest, 0) * np.eye(2)
        return 2 * moment / moment.trace()

    @cached_property
    def default_grid(self) -> ReconstructionGrid:
        """scikit-image is up to half a pixel off, and ASTRA centres every parallel detector.

        Data may not tell that from a shifted image, so the declared geometry is the default.
        """
        deviates = False
        if (ray := self._ray) is not None and is_planar(ray):
            projector = Projector(ray.domain, ray.range, ray.geometry)
            deviates = not projector.matches(self.operator.apply)
        return ReconstructionGrid("zero", use_nominal_geometry=deviates)

    @cached_property
    def refinements(self) -> list[dict[str, object]]:
        is_small = math.prod(self.shape) <= CONSTANTS.max_oversampled_size
        has_projector = self._ray is not None and is_planar(self._ray)
        return [{"oversampling_factor": 2}] if is_small and has_projector else []

    def get_padding(self, grid: ReconstructionGrid) -> Padding:
        """An extended grid covers the detector's field of view in the plane of rotation."""
        if grid.boundary != "extended" or self._ray is None:
            return ()
        geometry, space = self._ray.geometry, self._ray.domain
        width, sides = float(np.abs(geometry.det_partition.extent).max()), np.array(space.shape[:2])
        if hasattr(geometry, "src_radius"):
            width *= geometry.src_radius / (geometry.src_radius + geometry.det_radius)
        padded_sides = (width / space.cell_sides[:2]).clip(
            CONSTANTS.min_ray_extension * sides, CONSTANTS.max_ray_extension * sides
        )
        widths = [*np.ceil((padded_sides - sides) / 2).astype(int).tolist(), 0]
        return tuple((width, width) for width in widths[: space.ndim])

    def build_on_grid(self, grid: ReconstructionGrid) -> Structure:
        if (ray := self._ray) is None or grid.boundary == "periodic":
            return super().build_on_grid(grid)
        widths = np.array(self.get_padding(grid) or [(0, 0)])[:, 0]
        # Nodes are pixel centres, even on the boundary. ODL's own back ends ignore that.
        extent = ray.domain.grid if is_planar(ray) else ray.domain
        margins = (widths + 0.5 * is_planar(ray)) * ray.domain.cell_sides
        space = odl.uniform_discr(
            extent.min_pt - margins,
            extent.max_pt + margins,
            (np.array(ray.domain.shape) + 2 * widths) * grid.oversampling_factor,
            dtype=ray.domain.dtype_identifier,
        )
        if is_planar(ray):
            return RayStructure(Projector(space, ray.range, ray.geometry), self.rows)
        ray = type(ray)(space, ray.geometry, impl=type(ray.get_impl()))
        return RayStructure(Foreign("forward", ray), self.rows)
