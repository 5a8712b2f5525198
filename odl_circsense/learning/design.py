"""A sensing operator whose spectrum is shaped to where example images keep their energy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import scipy.ndimage

from ..core import arrays, checks, fft, patches, spaces, spectra
from ..core.arrays import Shape
from ..core.iteration import Seed
from ..core.patches import CHANNELS, spatial_axes
from ..core.spaces import Space
from ..operators.circulant import CirculantOperator
from .sampling import kernel_from_spectrum, random_mask, random_phases, sensed_shape

_CROP_ENTRIES = 96**2
_CROPS = 400
_PASSED = 0.33  # frequencies that are passed in full, per measurement
_SIGN_ROUNDS = 20


def _log_periodograms(crops: np.ndarray) -> np.ndarray:
    """Return the log periodogram of each crop that is not flat."""
    shape = crops.shape[1:]
    axes = tuple(range(1, crops.ndim))
    window = reduce(
        np.multiply.outer, [np.hanning(n + 2)[1:-1] if n > CHANNELS else np.ones(n) for n in shape]
    )
    crops = arrays.cast(
        crops[(crops != crops[(slice(None), *[slice(1)] * len(shape))]).any(axis=axes)],
        single=False,
    )
    centred = (crops - crops.mean(axis=axes, keepdims=True)) * window
    power = np.abs(fft.dft(centred, len(shape))) ** 2 / np.sum(window**2)
    return np.log(power + 1e-9 * power.mean(axis=axes, keepdims=True))


def image_spectrum(sources: list[np.ndarray], shape: Shape, axes: Any) -> np.ndarray:
    """Return the smoothed geometric mean of the periodograms of crops, on the grid ``shape``.

    A geometric mean lets no single image, and no image's unit, decide the shape.
    """
    side = round(_CROP_ENTRIES ** (1 / max(sum(n > CHANNELS for n in shape), 1)))
    grid = tuple(min(n, side, 256) for n in shape)
    sums: dict[Shape, Any] = defaultdict(float)
    count = 0
    for image in sources:
        along = spatial_axes(
            image.shape, len(shape), axes if image.ndim > len(shape) else None, "images"
        )
        crop = tuple(min(image.shape[axis], n) for axis, n in zip(along, grid, strict=True))
        places = patches.PatchGrid(image.shape, crop, [-(-n // 2) for n in crop], along)
        wanted = min(-(-_CROPS // len(sources)), len(places.corners))
        corners = places.corners[(np.arange(wanted) * 2 + 1) * len(places.corners) // (2 * wanted)]
        logs = _log_periodograms(patches.cut(image, corners, places.offsets).reshape(-1, *crop))
        sums[crop] += logs.sum(axis=0)
        count += len(logs)
    if math.prod(shape) == 1:
        return np.ones(shape)
    if count == 0:
        raise ValueError("images must show some structure, got only constant ones")
    logs = np.sum([spectra.resampled(total, grid) for total in sums.values()], axis=0) / count
    logs.flat[0] = logs.max()  # the means were removed
    logs = scipy.ndimage.gaussian_filter(logs, [float(n > 16) for n in grid], mode="wrap")
    logs = spectra.resampled((logs + spectra.mirrored(logs)) / 2, shape)
    return np.exp(logs + np.euler_gamma)  # the mean log of a periodogram is low by this constant


def _noise_knee(spectrum: np.ndarray, variance: float) -> float:
    """Return the spectral level under which a kernel of unit norm is best left blind.

    This is reverse water-filling: the gains ``variance (1 / knee - 1 / S)`` have a mean of one.
    """
    inverse = np.sort(1 / spectrum, axis=None)
    levels = (inverse.size / variance + np.cumsum(inverse)) / np.arange(1, inverse.size + 1)
    return float(1 / levels.min())


def _signs(gains: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Find a kernel of +1 and -1 whose gains are near ``gains``, by alternating projections."""
    size = kernel.size
    # The count of +1 sets the gain for the image's mean, which must not be left to chance.
    negative = max(math.floor((size - max(gains.flat[0] * math.sqrt(size), 1)) / 2), 0)
    half = gains[..., : gains.shape[-1] // 2 + 1] * math.sqrt(size)
    for remaining in range(_SIGN_ROUNDS, -1, -1):
        signs = np.ones(kernel.shape)
        signs.flat[np.argpartition(kernel, negative, axis=None)[:negative]] = -1
        if remaining:
            spectrum = fft.dft(signs, real=True)
            wanted = half * spectrum / np.maximum(np.abs(spectrum), 1e-12)
            kernel = fft.inverse_dft(2 * wanted - spectrum, signs.shape, real=True)
    return signs


def design_sensing(
    space: Space,
    images: Any,
    ratio: float,
    *,
    noise: float = 0.0,
    values: str = "real",
    axes: int | Sequence[int] | None = None,
    rng: Seed = None,
) -> CirculantOperator:
    """Design a partial circulant operator for images that resemble the examples.

    The kernel passes the frequencies at which the examples are strongest almost alone, so that
    these are measured nearly exactly, and lets the others share the remaining measurements. Its
    phases and the mask are random. Recover images with `reconstruct`.

    Parameters
    ----------
    space : ODL tensor space
    images : array or sequence of arrays
        Examples of any sizes, at the resolution of the images to be sensed.
    ratio : float
        There are exactly ``round(ratio * size)`` measurements for each item of the batch.
    noise : float
        The standard deviation of one measurement, in the unit of ``images``.
    values : {"real", "sign", "binary"}
        The kernel's entries: real numbers of unit norm, +1 and -1, or 0 and 1.
    axes : int or sequence of int, optional
        The axes on which the kernel acts. By default all of them; but if the examples have fewer
        axes than the space, the other axes are colours or slices that are sensed one by one.
    rng : seed or generator, optional

    Examples
    --------
    >>> import odl, pywt
    >>> sensing = design_sensing(odl.rn((64, 48)), pywt.data.ascent(), 0.25, values="sign", rng=0)
    >>> sensing.range.shape, np.unique(sensing.kernel).tolist()
    ((768,), [-1.0, 1.0])
    """
    values = checks.choice("values", values, ("real", "sign", "binary"))
    noise = checks.number("noise", noise)
    whole = tuple(spaces.checked("space", space).shape)
    sources = checks.images("images", images, 1 if axes is None else np.size(axes), len(whole))
    if axes is None:
        ndim = min(len(whole), *(image.ndim for image in sources))
        axes = spatial_axes(whole, ndim, None, "images")
    shape = sensed_shape(space, axes)
    rng = np.random.default_rng(rng)
    mask = random_mask(shape, ratio, rng=rng)
    same_layout = all(image.ndim == len(whole) for image in sources)
    spectrum = image_spectrum(sources, shape, axes if same_layout else None)

    share = mask.mean()
    knee = np.quantile(spectrum, 1 - _PASSED * share)
    if noise:
        squared_norm = {"real": 1, "sign": mask.size, "binary": mask.size / 4}[values]
        variance = noise**2 / squared_norm / share
        # Noise near the knee drowns the weakly passed frequencies, so more are passed in full.
        widening = variance * knee / (variance + knee) ** 2
        knee = np.quantile(spectrum, 1 - (_PASSED + widening) * share)
        knee = max(knee, _noise_knee(spectrum, variance))
    steepness = min(max(0.85 + 0.065 / share, 1.0), 1.6)  # few measurements cannot be shared widely
    power = 1 / (1 + (knee / spectrum) ** steepness)
    gains = np.sqrt(power / power.mean())
    kernel = kernel_from_spectrum(gains * random_phases(shape, rng, real=True), real=True)
    if values != "real":
        kernel = _signs(gains, kernel)
    return CirculantOperator(
        space, (kernel + 1) / 2 if values == "binary" else kernel, mask, axes=axes
    )
