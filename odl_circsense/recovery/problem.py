"""One reconstruction problem on plain arrays, in units in which the image is of order one."""

import copy
import math
from functools import cached_property
from typing import Self

import numpy as np

from ..core import arrays
from ..core.arrays import Shape
from ..core.memory import check_memory
from ..noise.estimation import compute_rms
from ..noise.poisson import Poisson
from ..operators.algebra import Scaled
from ..operators.conditioning import row_gains
from ..structure.base import Structure
from ..structure.grid import GridMapping, ReconstructionGrid
from ..structure.registry import build_structure
from .measurements import Measurements

type Bounds = tuple[np.ndarray, np.ndarray]

UNBOUNDED: Bounds = np.array(-np.inf), np.array(np.inf)
_BYTES_PER_PIXEL, _BYTES_PER_MEASUREMENT = 250, 150  # measured peaks


def check_problem_size(shape: Shape, measurement_count: int) -> None:
    """Refuse an image that is solved in one piece, with its padding, if memory cannot hold it."""
    check_memory(
        _BYTES_PER_PIXEL * math.prod(shape) + _BYTES_PER_MEASUREMENT * measurement_count,
        f"a reconstruction of shape {shape}",
        "bin or crop the data, or solve slices or colours separately, as reconstruct_stack does",
    )


def clip_image(image: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Clip a real image. The bounds of a complex one can only fix pixels."""
    return np.where(low == high, low, image) if np.iscomplexobj(image) else image.clip(low, high)


class Problem:
    """The structure, the data and the bounds of one image on one grid.

    The caller's image is ``intensity_scale * (x + mean_intensity)``, and the caller's residual is
    ``data_units * (data - structure.apply(x))``. The mean is subtracted in double precision, so
    that single precision suffices for the rest. It is zero for ``poisson`` data.
    """

    def __init__(self, measurements: Measurements, bounds: Bounds, poisson: Poisson | None) -> None:
        base = build_structure(measurements.operator, measurements.rows)
        self.default_grid = base.default_grid
        padding = np.sum(base.get_padding(self.default_grid) or [(0, 0)], axis=1)
        check_problem_size(tuple((base.shape + padding).tolist()), len(measurements.rows))
        if type(base) is Structure and np.ndim(gains := row_gains(base.operator)):
            # Rows of very different norms would defeat the preconditioner.
            row_factors = measurements.factors / np.take(gains, measurements.rows)
            measurements = measurements._replace(
                operator=Scaled(base.operator, gains), factors=row_factors
            )
            base = Structure(measurements.operator, measurements.rows)
        self.measurements, self.poisson, self.caller_bounds = measurements, poisson, bounds
        self.base_structure = base
        self._structures = {ReconstructionGrid(base.native_boundary): base}
        structure = self._get_structure(self.default_grid)
        gain = poisson.gain if poisson else 1.0
        factors = measurements.factors * base.scale
        values = (measurements.values / gain - measurements.background) / factors

        response, weights = structure.constant_response, measurements.weights
        weighted = response * (
            np.abs(factors / np.abs(factors).max()) ** 2 * weights / weights.max()
        )
        mean = 0.0
        if compute_rms(response) > 1e-3 and not poisson:
            mean = np.vdot(weighted, values) / arrays.inner(weighted, response)
        mean = mean if structure.is_complex else np.real(mean)
        deviations, peak = np.abs(values - mean * response), np.abs(values).max()
        rounding = 1e-6 if measurements.operator.target.is_single else 1e-13
        self.is_constant = bool(deviations.max() <= rounding * peak)
        power_ratio = len(values) / math.prod(structure.shape) / structure.mean_power_gain
        image_std = peak * math.sqrt(power_ratio) * compute_rms(deviations / (peak or 1))
        self.intensity_scale = float(peak if self.is_constant else image_std) or 1.0
        self.mean_intensity = np.asarray(mean / self.intensity_scale).item()
        self.data_units = factors * self.intensity_scale * gain
        self._values = values / self.intensity_scale
        self._set_grid(self.default_grid)

    def _get_structure(self, grid: ReconstructionGrid) -> Structure:
        if grid not in self._structures:
            self._structures[grid] = self.base_structure.build_on_grid(grid)
            self._structures[grid].scale = self.base_structure.scale
        return self._structures[grid]

    def _set_grid(self, grid: ReconstructionGrid) -> None:
        self.grid, self.structure = grid, self._get_structure(grid)
        self.mapping = GridMapping(self.base_structure.get_padding(grid), grid.oversampling_factor)
        mean_response = self.mean_intensity * self.structure.constant_response
        self.data = arrays.cast(self._values - mean_response, single=True)
        # The padding gets the loosest bound of the boundary pixels.
        low, high = (
            self.mapping.expand_image(bound, reduce(self.mapping.get_boundary_pixels(bound)))
            if bound.ndim
            else bound
            for bound, reduce in zip(self.caller_bounds, (np.min, np.max), strict=True)
        )
        if (exterior_mask := self.structure.exterior_mask) is not None:
            black = np.clip(0, low, high)
            low, high = np.where(exterior_mask, black, low), np.where(exterior_mask, black, high)
        self.is_bounded = bool(np.isfinite(low).any() or np.isfinite(high).any())
        self.bounds = tuple(b / self.intensity_scale - self.mean_intensity for b in (low, high))

    def change_grid(self, grid: ReconstructionGrid) -> Self:
        """Return this problem on another grid, in the same units."""
        if grid == self.grid:
            return self
        other = copy.copy(self)
        other._set_grid(grid)
        return other

    @cached_property
    def relative_row_norms(self) -> np.ndarray:
        """The magnitudes of the rows' factors, with a mean square of one."""
        magnitudes = np.abs(self.data_units / np.abs(self.data_units).max())
        return magnitudes / compute_rms(magnitudes)

    @property
    def boundary_size(self) -> int:
        """The number of pixels that are adjacent to the padding."""
        return len(
            self.mapping.get_boundary_pixels(np.broadcast_to(False, self.base_structure.shape))
        )

    def import_image(self, image: np.ndarray) -> np.ndarray:
        """Convert a caller's image to this grid and these units."""
        expanded = self.mapping.expand_image(image / self.intensity_scale - self.mean_intensity)
        return arrays.cast(expanded, single=True)

    def export_image(self, image: np.ndarray, is_single: bool) -> np.ndarray:
        """Convert an image to the caller's grid and units."""
        values = arrays.cast(self.mapping.reduce_image(image), single=is_single)
        return (values + self.mean_intensity) * self.intensity_scale

    def clip_result(self, image: np.ndarray) -> np.ndarray:
        """Remove the rounding errors by which an exported image violates the bounds."""
        if not self.is_bounded:
            return image
        if (exterior_mask := self.structure.exterior_mask) is not None:
            image = np.where(self.mapping.reduce_image(exterior_mask) == 1, 0, image)
        return clip_image(image, *self.caller_bounds).astype(image.dtype)
