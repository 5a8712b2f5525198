"""Convolutions: a known spectrum, and a choice of boundary condition if the kernel is a PSF."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import odl
import scipy.fft

from ..core import arrays, fft
from ..core.arrays import Shape
from ..noise.correlated import SensorLayout
from ..operators.base import ArrayOperator
from ..operators.camera import ConvolutionOperator
from ..operators.circulant import CirculantOperator
from ..operators.kernel_axes import KernelAxes, check_psf_origin
from .base import CONSTANTS, Structure
from .grid import Padding, ReconstructionGrid

_TAIL_FRACTION = 1e-4  # of a PSF's sum, which may lie beyond the padding


def _compute_support_radius(psf: np.ndarray, axis: int) -> int:
    profile = np.moveaxis(np.abs(psf), axis, 0).reshape(psf.shape[axis], -1).sum(axis=1)
    radial_profile = np.bincount(np.abs(np.arange(len(profile)) - len(profile) // 2), profile)
    tail_sums = radial_profile[::-1].cumsum()[:-1]
    return int(np.count_nonzero(tail_sums > _TAIL_FRACTION * profile.sum()))


class _ConvolutionStructure(Structure):
    """A convolution, which on a padded grid is a subset of the rows of a circulant matrix."""

    operator: Any

    def __init__(self, operator: Any, rows: np.ndarray) -> None:
        super().__init__(operator, rows)
        if operator.psf is None:
            return
        self._psf_axes = KernelAxes("psf", operator.psf.shape, self.shape, operator.axes).along
        psf = np.abs(operator.psf).astype(float)
        check_psf_origin(psf, self._psf_axes)
        area = np.sum(psf.sum(self._psf_axes) ** 2) / (np.sum(psf**2) or 1.0)
        if area ** (1 / len(self._psf_axes)) < CONSTANTS.narrow_psf_width:
            self.block_size = 1
        sides = [
            (2 * _compute_support_radius(psf, psf_axis), self.shape[axis])
            for axis, psf_axis in zip(operator.axes, self._psf_axes, strict=True)
        ]
        # The largest axis decides, so that a narrow strip of a photograph counts as a blur.
        self._relative_psf_size = min(diameter / size for diameter, size in sides)
        self.boundaries = (self.native_boundary,)
        if self._padding:
            is_blur = self._relative_psf_size < 1 or self.native_boundary == "periodic"
            self.boundaries = ("extended", self.native_boundary)[:: 1 if is_blur else -1]
            if is_blur and any(diameter >= 2 * size for diameter, size in sides):
                self.boundaries = (
                    "extended",
                )  # Data cannot tell a dark surround from a dim image.

    def _get_fourier_axes(self) -> Shape:
        return self.operator.axes

    def _get_sampling(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return a centred PSF, and for each axis the pixel indices at which it is sampled."""
        return self.operator.psf, [np.arange(size) for size in self.shape]

    @cached_property
    def _padding(self) -> Padding:
        """Padding that holds the PSF's support around all samples, at a fast FFT size."""
        (psf, indices), padding = self._get_sampling(), [(0, 0)] * len(self.shape)
        for axis, psf_axis in zip(self.operator.axes, self._psf_axes, strict=True):
            size, radius = self.shape[axis], _compute_support_radius(psf, psf_axis)
            first, last = indices[axis][[0, -1]].tolist()
            before, after = max(radius - first, 0), max(last + 1 + radius - size, 0)
            if before or after:
                padded_size = scipy.fft.next_fast_len(before + size + after, real=True)
                padding[axis] = before, padded_size - size - before
        return tuple(padding) if np.any(padding) else ()

    @cached_property
    def sensor_layout(self) -> SensorLayout | None:
        """Under a small PSF, stray light cannot be told from the image."""
        is_small = self.operator.psf is not None and self._relative_psf_size < 0.5
        return None if is_small else super().sensor_layout

    def build_cropped_operator(self, pixel_count: int) -> ArrayOperator | None:
        camera, axes = self.operator, self.operator.axes
        if camera.psf is None:
            return None
        min_sides = {
            axis: CONSTANTS.min_crop_ratio * (2 * _compute_support_radius(camera.psf, psf_axis) + 1)
            for axis, psf_axis in zip(axes, self._psf_axes, strict=True)
        }
        shape = self._compute_crop_shape(pixel_count, min_sides)
        binning = getattr(camera, "binning", (1,) * len(axes))
        for axis, bin_size in zip(axes, binning, strict=True):
            shape[axis] = bin_size * min(-(-shape[axis] // bin_size), camera.target.shape[axis])
        space = odl.tensor_space(shape, dtype=camera.domain.dtype_identifier)
        return ConvolutionOperator(space, camera.psf, binning=binning, axes=axes)

    def get_padding(self, grid: ReconstructionGrid) -> Padding:
        return self._padding if grid.boundary == "extended" and self.native_boundary else ()

    def build_on_grid(self, grid: ReconstructionGrid) -> Structure:
        if self.operator.psf is None or grid != ReconstructionGrid(grid.boundary):
            return super().build_on_grid(grid)
        (psf, indices), axes = self._get_sampling(), self.operator.axes
        padding = np.array(self.get_padding(grid) or [(0, 0)] * len(self.shape))
        shape = tuple((self.shape + padding.sum(axis=1)).tolist())
        indices = [index + before for index, before in zip(indices, padding[:, 0], strict=True)]
        if any(
            index[0] < 0 or index[-1] >= size for index, size in zip(indices, shape, strict=True)
        ):
            raise ValueError(
                f"boundary={grid.boundary!r} requires a sensor within the image of shape {shape}"
            )
        observed_mask = np.zeros(shape, bool)
        observed_mask[np.ix_(*indices)] = self.scatter_rows(np.ones(len(self.rows), bool))
        rows = np.flatnonzero(observed_mask)
        space = odl.tensor_space(shape, dtype=self.operator.domain.dtype_identifier)
        if grid.boundary != "zero":
            return build_circulant_structure(
                CirculantOperator.from_psf(space, psf, axes=axes), rows
            )
        # ConvolutionOperator has the centre at size // 2 only for odd sizes.
        widths = [(0, int(i in self._psf_axes and n % 2 == 0)) for i, n in enumerate(psf.shape)]
        return CameraStructure(ConvolutionOperator(space, np.pad(psf, widths), axes=axes), rows)


class CirculantStructure(_ConvolutionStructure):
    """Rows of a circulant matrix, which is diagonal in the Fourier basis."""

    operator: CirculantOperator

    def __init__(self, operator: CirculantOperator, rows: np.ndarray) -> None:
        self.native_boundary = None if operator.psf is None else "periodic"
        super().__init__(operator, rows)
        # The Fourier basis has the batch axes first, so the rows are renumbered in that order.
        self._moved_shape = operator.batch_first(np.broadcast_to(0, self.shape)).shape
        indices = np.arange(operator.source.size).reshape(self._moved_shape)
        self._moved_rows = self._select_rows(operator.batch_back(indices))

    @cached_property
    def _multipliers(self) -> tuple[np.ndarray, np.ndarray]:
        multiplier, scale = self.operator.multiplier / self.scale, self.basis.scale
        return (multiplier / scale).astype("c8"), (multiplier.conj() * scale).astype("c8")

    def apply_to_spectrum(self, spectrum: np.ndarray) -> np.ndarray:
        product = spectrum * self._multipliers[0]
        full_data = fft.inverse_dft(product, self.operator.extent, real=self.basis.is_real)
        return full_data.take(self._moved_rows)

    def transpose_to_spectrum(self, data: np.ndarray) -> np.ndarray:
        full_data = arrays.spread(data, self._moved_rows, math.prod(self.shape))
        full_data = full_data.reshape(self._moved_shape)
        spectrum = fft.dft(full_data, len(self.basis.axes), real=self.basis.is_real)
        spectrum *= self._multipliers[1]
        return spectrum

    @cached_property
    def gram_spectrum(self) -> np.ndarray:
        row_fraction = len(self.rows) / self.operator.target.size
        power = np.abs(self.operator.multiplier / self.scale) ** 2
        return (row_fraction * power).astype(np.float32)


def build_circulant_structure(operator: CirculantOperator, rows: np.ndarray) -> Structure:
    is_diagonal = (
        not operator.normalize and operator.source.is_complex == operator.target.is_complex
    )
    return CirculantStructure(operator, rows) if is_diagonal else Structure(operator, rows)


class CameraStructure(_ConvolutionStructure):
    """A convolution with a zero boundary, cropped and binned."""

    operator: ConvolutionOperator
    native_boundary = "zero"

    def _get_sampling(self) -> tuple[np.ndarray, list[np.ndarray]]:
        camera, (psf, indices) = self.operator, super()._get_sampling()
        for axis, psf_axis, sensor_size, bin_size in zip(
            camera.axes, self._psf_axes, camera.sensor_shape, camera.binning, strict=True
        ):
            bin_end = (self.shape[axis] + psf.shape[psf_axis] - 1 - sensor_size) // 2 + bin_size - 1
            psf = np.apply_along_axis(np.convolve, psf_axis, psf, np.full(bin_size, 1 / bin_size))
            indices[axis] = bin_end - psf.shape[psf_axis] // 2 + np.arange(0, sensor_size, bin_size)
        return psf, indices
