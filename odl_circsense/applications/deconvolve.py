"""Deconvolution of photographs, lensless captures and microscope stacks in one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Shape
from ..core.patches import CHANNELS
from ..core.spaces import Space
from ..noise.poisson import Poisson
from ..operators.camera import ConvolutionOperator
from ..operators.kernel_axes import KernelAxes, check_psf_origin, psf_axes
from ..recovery.batches import solve_request
from ..recovery.diagnostics import warn_of_misfit
from ..recovery.problem import check_problem_size
from ..recovery.reconstruct import complete_options
from ..recovery.request import Request
from ..recovery.result import Reconstruction
from ..recovery.settings import Settings
from .jpeg import estimate_jpeg_noise
from .psf import calibrate_psf
from .psf_width import estimate_psf_scale, rescale_psf
from .saturation import exclude_saturated_pixels, find_clipped_pixels
from .tiles import Tile, Window, compute_tiles, solve_tiles
from .transfer import build_srgb_transfer, find_8bit_scale, find_contrast_window, is_srgb_encoded

_JPEG_RIPPLE = 4.0  # times the quantization error, by which the encoder lowers clipped pixels

type Options = dict[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Deconvolution(Reconstruction):
    """What `deconvolve` returns: the result of `reconstruct`, with the PSF.

    Attributes
    ----------
    psf : numpy.ndarray
        The PSF that was used: with a sum of one, without dark level, and narrowed by
        ``settings.psf_scale``.
    """

    psf: np.ndarray = field(repr=False)

    def __str__(self) -> str:
        transfer, scale = self.settings.transfer, self.settings.psf_scale
        return f"{super().__str__()}\n  {transfer} values, a PSF of {scale:.0%} of the given width"


def _find_constant_channels(image: np.ndarray, axes: Shape) -> np.ndarray:
    """Mark the constant ones among colours, such as alpha. They would seem free of noise."""
    if image.ndim - 1 in axes or image.shape[-1] > CHANNELS:
        return np.zeros((), bool)
    constant_mask = np.ptp(image.reshape(-1, image.shape[-1]), axis=0) == 0
    return constant_mask & ~constant_mask.all()


def _select_psf_scale(image: np.ndarray, psf: np.ndarray, layout: KernelAxes) -> float:
    images = np.moveaxis(image, layout.axes, range(-len(layout.axes), 0))
    psfs = layout.batch_first(psf)
    images, psfs = (a.reshape(-1, *a.shape[-len(layout.axes) :]) for a in (images, psfs))
    return estimate_psf_scale(images[:CHANNELS], psfs[:CHANNELS])


@dataclass(frozen=True)
class _Camera:
    """A calibrated PSF with its axes, and the factors by which the sensor bins the result."""

    psf: np.ndarray
    layout: KernelAxes
    factors: Shape

    @classmethod
    def from_arguments(cls, shape: Shape, psf: Any, axes: Any, upscale: Any) -> Self:
        psf = checks.array("psf", psf, real=True)
        layout = psf_axes(psf.shape, shape, axes)
        camera = cls(psf, layout, checks.sizes("upscale", upscale, len(layout.axes)))
        sizes = [len(weights) for weights in camera.compute_tiles(shape)[0].window_weights]
        item_shape = [n if n <= CHANNELS else 1 for n in sizes]
        for axis, side, factor in zip(layout.axes, camera.psf_sides, camera.factors, strict=True):
            item_shape[axis] = factor * sizes[axis] + side - 1
        check_problem_size(tuple(item_shape), 0)
        check_psf_origin(psf, layout.along)
        return replace(camera, psf=calibrate_psf(psf, layout))

    @property
    def psf_sides(self) -> Shape:
        return tuple(self.psf.shape[axis] for axis in self.layout.along)

    def compute_tiles(self, shape: Shape) -> list[Tile]:
        return compute_tiles(shape, self.layout.axes, self.psf_sides, self.factors)

    def build_space(self, data: np.ndarray) -> Space:
        shape = np.array(data.shape)
        shape[list(self.layout.axes)] *= self.factors
        return odl.rn(shape.tolist(), dtype=data.dtype.name)

    def build_operator(self, data: np.ndarray) -> ConvolutionOperator:
        space, axes = self.build_space(data), self.layout.axes
        return ConvolutionOperator(space, self.psf, binning=self.factors, axes=axes)


def _validate_srgb(camera: _Camera, image: np.ndarray, weights: np.ndarray, is_jpeg: bool) -> bool:
    """Compare the transfer functions on one colour plane: the one of the highest contrast."""
    planes, psfs = (a.reshape(*a.shape[:2], -1) for a in (image, camera.psf))
    index = int(planes[::4, ::4].std(axis=(0, 1)).argmax())
    plane, psf = planes[..., index], psfs[..., index % psfs.shape[2]]
    camera = replace(camera, psf=psf, layout=psf_axes(psf.shape, plane.shape, (0, 1)))
    window = find_contrast_window(plane, tuple(np.floor_divide(camera.psf_sides, camera.factors)))
    plane, weights = plane[window], weights.reshape(planes.shape)[..., index][window]
    if not weights.any():
        return False
    options = {"data_weights": weights, "prior": "tv", "nonnegative": True, "progress": False}
    request = Request(camera.build_operator(plane), plane, **complete_options(options))
    # A JPEG file is probably sRGB. Binned data fit either model, so they need strong evidence.
    max_z_score = 1.0 if is_jpeg else -0.5 if max(camera.factors) == 1 else -3.0
    return is_srgb_encoded(request, build_srgb_transfer(image), max_z_score)


def _solve_image(
    camera: _Camera, image: np.ndarray, clipped_mask: np.ndarray, gain: float, options: Options
) -> Reconstruction:
    def build_request(window: Window, options: Options) -> Request:
        operator = camera.build_operator(image[window])
        data, weights = exclude_saturated_pixels(
            operator, image[window], clipped_mask[window], options["data_weights"]
        )
        options = options | {"data_weights": weights}
        return Request(operator * (1 / gain), data, **options)

    tiles = camera.compute_tiles(image.shape)
    if len(tiles) == 1 or options["transform"] is not None:  # It has the whole image's shape.
        request = build_request((), options)
        return solve_request(request).build_result(request)
    boundary = "auto" if options["settings"] else "extended"  # Light crosses each tile's border.
    options = options | {"boundary": boundary}
    return solve_tiles(tiles, camera.build_space(image), image, options, build_request)


def deconvolve(
    image: Any,
    psf: Any,
    *,
    settings: Settings | None = None,
    boundary: str = "auto",
    transfer: str = "auto",
    upscale: int | Sequence[int] = 1,
    axes: int | Sequence[int] | None = None,
    **options: Any,
) -> Deconvolution:
    """Undo a known blur in a photograph, a lensless capture or a microscope stack.

    This is `reconstruct` with a `ConvolutionOperator`: nothing wraps around, and light may come
    from beyond the frame. The result's ``x`` has the image's unit and grid. It is not negative
    unless ``bounds`` or ``nonnegative=False`` allow that.

    A result of over two million values is solved in overlapping tiles, with the model selected on
    a typical one. ``niter``, ``callback`` and the progress bar then count tiles.

    Parameters
    ----------
    image : array or element
        Integers or floats, with any colours on the last axis. Saturated pixels are left out, so
        ``x`` may exceed the range of the file. The quantization error of a JPEG file is detected,
        and counts as noise unless ``noise`` is given.
    psf : array
        The picture of a point, in any unit and of any size, on the grid of the result. Its centre
        is at ``size // 2`` on each axis, as in `scipy.ndimage.convolve`. A flat dark level and the
        noise in its tails are removed. With a last axis of colours, each colour has its own.
        If the image's spectrum shows that it is too wide, it is narrowed; see ``result.psf``.
    settings : Settings, optional
        Those of an earlier result, with its ``psf_scale`` and ``transfer``. Nothing is selected.
    boundary : {"auto", "extended", "zero", "periodic"}
        The scene outside the frame: unknown and estimated, dark, or a periodic repetition.
    transfer : {"auto", "linear", "srgb"}
        Whether values are proportional to light, or encoded as in a photograph with white at 1,
        255 or 65535. ``x``, ``noise`` and ``bounds`` are encoded like the image. By default,
        validation decides for 8-bit values, also if divided by 255; other images are linear.
    upscale : int or sequence of int
        Make the grid this many times finer on each of ``axes``. A pixel of the image is then the
        mean of the fine ones that it covers, and ``psf`` is the blur of the optics alone.
    axes : int or sequence of int, optional
        The axes that are blurred; by default the last ones, except for a last axis of up to four
        colours. The others are a batch.
    **options
        Those of `reconstruct`, such as ``noise="poisson"`` for photon counts, ``data_weights``,
        ``strength`` and ``effort``.

    Examples
    --------
    >>> import pywt, scipy.ndimage
    >>> sharp = pywt.data.camera()[100:164, 200:264]
    >>> blurred = scipy.ndimage.convolve(sharp, np.eye(5) / 5)  # 8 bits
    >>> error = deconvolve(blurred, np.eye(5)).x.asarray() - sharp
    >>> bool(error.std() < (1.0 * blurred - sharp).std() / 2)
    True
    """
    options.setdefault("nonnegative", options.get("bounds") is None and settings is None)
    options = complete_options(options | {"settings": settings, "boundary": boundary})
    checks.choice("transfer", transfer, ["auto", "linear", "srgb"])
    weights = 1.0 if options["data_weights"] is None else options["data_weights"]
    weights = checks.data_weights(weights, np.shape(image))
    with checks.suggest_data_weights():
        image = checks.cleared("image", image, weights, np.shape(image))
        values = checks.array("image", image, real=True)
    camera = _Camera.from_arguments(values.shape, psf, axes, upscale)
    layout, psf_window = camera.layout, tuple(map(slice, np.shape(psf)))

    scale = find_8bit_scale(values) if layout.axes == (0, 1) else None
    jpeg_std = estimate_jpeg_noise(scale * values) / scale if scale else 0.0
    if jpeg_std and options["noise"] is None:
        options["noise"] = float(jpeg_std * weights[weights > 0].mean() ** 0.5)
    clipped_mask = find_clipped_pixels(values, layout.axes, _JPEG_RIPPLE * jpeg_std)
    constant_mask = _find_constant_channels(values, layout.axes)
    constant_values = values[(0,) * (values.ndim - 1)]
    options["data_weights"] = weights * ~constant_mask if constant_mask.any() else weights

    noise, psf_scale = options["noise"], 1.0
    gain = noise.gain if isinstance(noise, Poisson) else 1.0
    if settings is not None:
        checks.instance("settings", settings, Settings)
        checks.choice("transfer, given settings,", transfer, ["auto", settings.transfer])
        transfer, psf_scale = settings.transfer, settings.psf_scale
        gain = settings.images[0].noise.gain
    elif transfer == "auto":
        is_photograph = scale and not isinstance(noise, Poisson | str)
        is_srgb = is_photograph and _validate_srgb(
            camera, values, weights * ~clipped_mask, jpeg_std > 0
        )
        transfer = "srgb" if is_srgb else "linear"
    if curve := build_srgb_transfer(values) if transfer == "srgb" else None:
        slopes = curve.compute_slopes(values, layout.axes)
        values, options = curve.decode_image(values), curve.decode_options(options, slopes)
    # Binning, holes and JPEG blocks all add high frequencies, as a narrower PSF would.
    if settings is None and max(camera.factors) == 1 and weights.all() and not jpeg_std:
        psf_scale = _select_psf_scale(values, camera.psf, layout)
    camera = replace(camera, psf=rescale_psf(camera.psf, layout.along, psf_scale))

    fields = vars(_solve_image(camera, values, clipped_mask, gain, options))
    if curve:
        fields["x"].asarray()[...] = curve.encode_image(fields["x"].asarray())
        fields["residual"] = arrays.frozen(fields["residual"] * slopes)
    if constant_mask.any():
        fields["x"].asarray()[..., constant_mask] = constant_values[constant_mask]
    warn_of_misfit(fields["misfit"])
    fields["settings"] = replace(fields["settings"], psf_scale=psf_scale, transfer=transfer)
    return Deconvolution(**fields, psf=arrays.frozen(camera.psf[psf_window]))
