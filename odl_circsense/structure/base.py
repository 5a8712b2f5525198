"""Properties of any linear operator, estimated by applying it to random vectors."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import odl
import scipy.ndimage

from ..core import arrays
from ..core.arrays import Array, Shape
from ..core.patches import CHANNELS
from ..noise.correlated import DetectorLayout, SensorLayout
from ..operators.algebra import Identity
from ..operators.base import ArrayOperator
from .grid import Padding, ReconstructionGrid
from .spectrum import FourierBasis


@dataclass(frozen=True)
class StructureConstants:
    """The tuned constants of this package."""

    probe_count: int = 4
    block_size: int = 3  # side of the blocks of measurements that are held out together
    cg_tolerance: float = 0.03
    ray_cg_tolerance: float = 0.12
    dense_ray_cg_tolerance: float = 0.6  # with as many rays as pixels
    nonuniform_cg_tolerance: float = 0.4
    eigenvalue_floor_factor: float = 2.0  # leaves a noisy estimate of a flat spectrum flat
    min_determined_fraction: float = 0.3  # of the measurements, in the undersampled limit
    leverage_ratio: float = 30.0  # prior variance over its upper quartile
    min_crop_ratio: int = 4  # side of a crop over that of the PSF
    narrow_psf_width: float = 3.5  # pixels; a block would hide a point under a narrower PSF
    anisotropy_threshold: float = 0.6  # eigenvalue ratio below which a wedge is missing
    wide_wedge_anisotropy: float = 0.35  # the eigenvalue ratio of a 110 degree scan
    min_anisotropy: float = 0.08  # the eigenvalue ratio of a 55 degree scan
    max_oversampled_size: int = 200**2  # pixels
    min_ray_extension: float = 1.2  # padded side over image side
    max_ray_extension: float = 1.5


CONSTANTS = StructureConstants()


def draw_white_noise(shape: Shape, rng: np.random.Generator, *, is_complex: bool) -> np.ndarray:
    """Draw single-precision Gaussian noise of variance one."""
    values = rng.standard_normal((*shape, 1 + is_complex), np.float32)
    return (values.view(np.complex64) / np.float32(2**0.5) if is_complex else values)[..., 0]


class Structure:
    """The matrix A that consists of the ascending ``rows`` of ``operator``, divided by ``scale``.

    By default ``scale`` gives the rows a mean squared norm of one. Data are flat arrays.
    Subclasses replace the estimates of this class by the facts of one operator type.
    """

    block_size = CONSTANTS.block_size
    cg_tolerance = CONSTANTS.cg_tolerance
    is_pixel_sampling = False
    boundaries: tuple[str | None, ...] = (None,)
    """The candidates for `ReconstructionGrid.boundary`, the most probable first."""
    native_boundary: str | None = None
    """The boundary that the operator itself implements."""

    def __init__(self, operator: ArrayOperator, rows: np.ndarray) -> None:
        self.operator, self.rows, self.shape = operator, rows, operator.source.shape
        self.is_complex = operator.source.is_complex
        self.has_complex_data = operator.target.is_complex
        self.sampling_ratio = min(len(rows) / math.prod(self.shape), 1.0)
        self.has_all_rows = len(rows) == operator.target.size
        self.basis = FourierBasis(self.shape, self._get_fourier_axes(), is_real=not self.is_complex)

    @cached_property
    def scale(self) -> float:
        noise = draw_white_noise(self.shape, np.random.default_rng(0), is_complex=self.is_complex)
        projection = self._select_rows(self.operator.apply(arrays.cast(noise, single=False)))
        return arrays.norm(projection) / math.sqrt(len(self.rows)) or 1.0

    def _get_fourier_axes(self) -> Shape:
        spatial_axes = tuple(axis for axis, size in enumerate(self.shape) if size > CHANNELS)
        return spatial_axes or (len(self.shape) - 1,)

    def _select_rows(self, full_data: np.ndarray) -> np.ndarray:
        return full_data.ravel() if self.has_all_rows else full_data.take(self.rows)

    def scatter_rows(self, data: np.ndarray) -> np.ndarray:
        """Return an array of the operator's range shape, with zeros outside ``rows``."""
        target = self.operator.target
        full_data = data if self.has_all_rows else arrays.spread(data, self.rows, target.size)
        return full_data.reshape(target.shape)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return self._select_rows(self.operator.apply(image)) * (1 / self.scale)

    def apply_transpose(self, data: np.ndarray) -> np.ndarray:
        return self.operator.apply_transpose(self.scatter_rows(data * (1 / self.scale)))

    def apply_to_spectrum(self, spectrum: np.ndarray) -> np.ndarray:
        return self.apply(np.ascontiguousarray(self.basis.invert_spectrum(spectrum)))

    def transpose_to_spectrum(self, data: np.ndarray) -> np.ndarray:
        return self.basis.transform_image(self.apply_transpose(data))

    @cached_property
    def constant_response(self) -> np.ndarray:
        """The data of an image of ones, in double precision."""
        return self.apply(arrays.cast(np.ones(self.shape), complex_=self.is_complex))

    def _backproject_noise(self, rng: np.random.Generator) -> np.ndarray:
        noise = draw_white_noise(self.rows.shape, rng, is_complex=self.has_complex_data)
        return self.apply_transpose(noise)

    @cached_property
    def gram_spectrum(self) -> np.ndarray:
        """The diagonal of ``A^H A`` in the Fourier basis: T. Chan's circulant preconditioner.

        It is estimated as the smoothed periodogram of back-projected white noise.
        """
        rng, basis = np.random.default_rng(0), self.basis
        power: Array = 0
        for _ in range(CONSTANTS.probe_count):
            power = power + np.abs(basis.transform_image(self._backproject_noise(rng))) ** 2
        part_count = 2 if self.has_complex_data and not self.is_complex else 1
        power = power * (part_count / CONSTANTS.probe_count / basis.multiplicity)
        origin: Array = (..., *[0] * len(basis.axes))
        for axis in basis.spectral_axes:  # The zero frequency must not leak into its neighbours.
            if power.shape[axis] > 1:
                power[origin] = np.moveaxis(power, axis, -1)[(*origin[:-1], 1)]
        modes = ["wrap"] * (len(basis.axes) - 1) + ["mirror" if basis.is_real else "wrap"]
        for axis, mode in zip(basis.spectral_axes, modes, strict=True):
            power = scipy.ndimage.correlate1d(power, [1 / 3] * 3, axis, mode=mode)
        response = self.transpose_to_spectrum(arrays.cast(self.constant_response, single=True))
        power[origin] = np.abs(response[origin]) / math.sqrt(math.prod(basis.grid_shape))
        return power

    @cached_property
    def eigenvalue_floor(self) -> float:
        """The eigenvalue below which the preconditioner is constant.

        Undersampled data determine only the strongest frequencies. Preconditioning the others
        would move the image within the null space, where no later step corrects it.
        """
        minimum, ratio = CONSTANTS.min_determined_fraction, self.sampling_ratio
        determined_fraction = ratio * (minimum + (1 - minimum) * ratio)
        quantile = float(np.quantile(self.gram_spectrum, 1 - determined_fraction))
        return CONSTANTS.eigenvalue_floor_factor * quantile

    @cached_property
    def floored_gram_spectrum(self) -> np.ndarray:
        return np.maximum(self.gram_spectrum, self.eigenvalue_floor)

    @cached_property
    def mean_power_gain(self) -> float:
        """``|A x|^2 / |x|^2`` for a zero-mean image whose power spectrum falls as ``1 / f^2``."""
        laplacian, average = self.basis.laplacian, self.basis.average_spectrum
        power = (laplacian > laplacian.min()) / laplacian
        return average(self.gram_spectrum * power) / (average(power) or 1.0) or 1.0

    @cached_property
    def exterior_mask(self) -> np.ndarray | None:
        """The unmeasured pixels, if they surround a solid support; otherwise None."""
        axes = self.basis.axes
        observed_mask = self._backproject_noise(np.random.default_rng(0)) != 0
        if observed_mask.all() or not observed_mask.any() or len(axes) < 2:
            return None
        cross = scipy.ndimage.generate_binary_structure(len(axes), 1)
        support = scipy.ndimage.binary_fill_holes(observed_mask, cross, axes=axes)
        border = ~scipy.ndimage.binary_erosion(np.ones_like(support), cross, axes=axes)
        interior_fractions = (
            scipy.ndimage.binary_erosion(part, cross, border_value=1, axes=axes).sum() / part.sum()
            for part in (support, ~support)
        )
        return ~support if support[border].mean() < 0.5 < min(interior_fractions) else None

    @cached_property
    def high_leverage_mask(self) -> np.ndarray:
        """The measurements of very high variance under a ``1 / f^2`` prior.

        The others cannot predict them. The centre of k-space is an example.
        """
        rng, power = np.random.default_rng(0), np.zeros(len(self.rows))
        for _ in range(2):
            noise = draw_white_noise(self.shape, rng, is_complex=self.is_complex)
            spectrum = self.basis.transform_image(noise) * self.basis.laplacian**-0.5
            power += np.abs(self.apply_to_spectrum(spectrum)) ** 2
        return power > CONSTANTS.leverage_ratio * np.quantile(power, 0.75)

    def _get_coordinates(self) -> list[tuple[np.ndarray, int]]:
        shape = self.operator.target.shape
        return list(zip(np.unravel_index(self.rows, shape), shape, strict=True))

    def get_block_coordinates(self) -> list[np.ndarray]:
        """Return integer coordinates that are equal for measurements with correlated errors."""
        spatial = [index for index, size in self._get_coordinates() if size > CHANNELS]
        return (
            [index // self.block_size for index in spatial]
            if spatial[1:]
            else spatial or [self.rows]
        )

    @cached_property
    def channel_labels(self) -> np.ndarray | None:
        """The colour, coil or sensor index of each measurement, if there are several."""
        if parts := self.operator.target.parts:
            return np.searchsorted(np.cumsum([part.size for part in parts]), self.rows, "right")
        channels = [
            (index, size) for index, size in self._get_coordinates() if 1 < size <= CHANNELS
        ]
        return np.ravel(np.ravel_multi_index(*zip(*channels, strict=True))) if channels else None

    @cached_property
    def coil_count(self) -> int:
        """The number of consecutive blocks of data that sample the same points."""
        return 1

    @cached_property
    def detector_layout(self) -> DetectorLayout | None:
        """The detector of each measurement, if detectors are read repeatedly."""
        return None

    @cached_property
    def sensor_layout(self) -> SensorLayout | None:
        """The pixel of each measurement, if the data are an image that may hold stray light."""
        target = self.operator.target
        axes = tuple(axis for axis, size in enumerate(target.shape) if size > CHANNELS)
        if len(axes) < 2 or self.is_pixel_sampling or target.parts or target.is_complex:
            return None
        return SensorLayout(target.shape, self.rows, axes)

    @cached_property
    def anisotropy_tensor(self) -> np.ndarray | None:
        """A 2x2 metric for gradients on the first two axes, if a wedge of k-space is missing."""
        return None

    @property
    def angular_coverage(self) -> float:
        """Below one if a wide wedge is missing, in which validation cannot compare candidates."""
        if self.anisotropy_tensor is None:
            return 1.0
        smallest, largest = np.linalg.eigvalsh(self.anisotropy_tensor)
        return min(float(smallest / largest) / CONSTANTS.wide_wedge_anisotropy, 1.0)

    @cached_property
    def default_grid(self) -> ReconstructionGrid:
        """The grid on which selection starts."""
        return ReconstructionGrid(self.boundaries[0])

    @cached_property
    def refinements(self) -> list[dict[str, object]]:
        """Candidate changes to the fields of a `ReconstructionGrid` other than its boundary."""
        return []

    def build_cropped_operator(self, pixel_count: int) -> ArrayOperator | None:
        """Return the operator of a crop of about that size, if it is independent of position."""
        return None

    def _compute_crop_shape(self, pixel_count: int, min_sides: dict[int, int]) -> list[int]:
        """Shorten the axes in ``min_sides`` to equal sides, as far as their sizes allow."""
        shape, axes = list(self.shape), sorted(min_sides, key=self.shape.__getitem__)
        for index, axis in enumerate(axes):
            side = round(pixel_count ** (1 / (len(axes) - index)))
            shape[axis] = min(max(side, min_sides[axis]), shape[axis])
            pixel_count = max(pixel_count // shape[axis], 1)
        return shape

    def get_padding(self, grid: ReconstructionGrid) -> Padding:
        """Return the padding of the image on ``grid``."""
        return ()

    def build_on_grid(self, grid: ReconstructionGrid) -> Structure:
        """Return the structure of the same measurements on another grid."""
        raise ValueError(
            f"{grid} requires forward to be a convolution with a PSF or a ray transform that "
            f"supports it, got {type(self.operator).__name__}"
        )


class PixelStructure(Structure):
    """A subset of the pixels of the image."""

    block_size, is_pixel_sampling = 1, True

    def build_cropped_operator(self, pixel_count: int) -> ArrayOperator | None:
        if not isinstance(self.operator, Identity):
            return None
        shape = self._compute_crop_shape(pixel_count, dict.fromkeys(self.basis.axes, CHANNELS + 1))
        return Identity(odl.tensor_space(shape, dtype=self.operator.domain.dtype_identifier))
