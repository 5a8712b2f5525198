"""Random masks, random sensing operators and random patches."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import arrays, checks, fft, patches, spaces, spectra
from ..core.arrays import Shape
from ..core.iteration import Seed
from ..core.patches import CHANNELS
from ..core.spaces import Space
from ..operators.circulant import CirculantOperator


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(scores.shape, bool)
    mask.flat[np.argpartition(scores, count - 1, axis=None)[:count]] = True
    return mask


def random_mask(shape: int | Sequence[int], ratio: float, *, rng: Seed = None) -> np.ndarray:
    """Draw a boolean mask with exactly ``round(ratio * size)`` entries, uniformly at random.

    Examples
    --------
    >>> int(random_mask((10, 10), 0.3, rng=0).sum())
    30
    """
    sizes = checks.sizes("shape", shape)
    count = checks.sample_count(ratio, math.prod(sizes))
    return _best(np.random.default_rng(rng).random(sizes), count)


def variable_density_mask(
    shape: int | Sequence[int], ratio: float, *, centre: float = 0.25, rng: Seed = None
) -> np.ndarray:
    """Draw a mask for centred k-space that is denser towards its centre.

    It has exactly ``round(ratio * size)`` entries. The share ``centre`` of them fills the middle
    of k-space; the others are drawn with odds that fall as the square of the frequency.

    Examples
    --------
    >>> mask = variable_density_mask((32, 32), 0.25, rng=0)
    >>> int(mask.sum()), bool(mask[14:19, 14:19].all())
    (256, True)
    """
    sizes = checks.sizes("shape", shape)
    count = checks.sample_count(ratio, math.prod(sizes))
    radius = np.fft.fftshift(spectra.frequency_radius(sizes))
    scores = np.random.default_rng(rng).exponential(size=sizes) * radius**2
    if core := round(checks.number("centre", centre, high=1) * count):
        scores[_best(radius, core)] = -1
    return _best(scores, count)


def line_mask(
    shape: Sequence[int], ratio: float, *, readout: int = -1, centre: float = 0.3, rng: Seed = None
) -> np.ndarray:
    """Draw a mask of whole k-space lines that run along the axis ``readout``.

    ``round(ratio * lines)`` lines are chosen as by `variable_density_mask`.

    Examples
    --------
    >>> line_mask((8, 4), 0.5, rng=0).sum(axis=0).tolist()
    [4, 4, 4, 4]
    """
    sizes = checks.sizes("shape", shape)
    if len(sizes) < 2:
        raise ValueError(f"shape must have at least 2 axes for a mask of lines, got {shape}")
    axis = checks.integer("readout", readout, -len(sizes), len(sizes) - 1) % len(sizes)
    lines = variable_density_mask(sizes[:axis] + sizes[axis + 1 :], ratio, centre=centre, rng=rng)
    return np.broadcast_to(np.expand_dims(lines, axis), sizes).copy()


def random_phases(shape: Shape, rng: np.random.Generator, *, real: bool) -> np.ndarray:
    """Draw a spectrum of unit modulus; conjugate symmetric, for a real kernel, if ``real``."""
    if not real:
        return np.exp(2j * np.pi * rng.random(shape))
    spectrum = fft.dft(rng.standard_normal(shape))
    return spectrum / np.abs(spectrum)


def kernel_from_spectrum(spectrum: np.ndarray, *, real: bool) -> np.ndarray:
    """Return the kernel whose DFT is ``spectrum``."""
    return arrays.cast(fft.inverse_dft(spectrum.copy(), spectrum.shape), complex_=not real)


def sensed_shape(space: Space, axes: int | Sequence[int] | None) -> Shape:
    """Return the sizes of a space on ``axes``; by default on all of its axes."""
    shape = tuple(spaces.checked("space", space).shape)
    count = len(shape) if axes is None else np.size(axes)
    return tuple(shape[axis] for axis in checks.axes(axes, count, shape, "kernel"))


def random_sensing(
    space: Space, ratio: float, *, axes: int | Sequence[int] | None = None, rng: Seed = None
) -> CirculantOperator:
    """Draw a partial circulant operator with a flat spectrum and a uniformly random mask.

    Its rows are orthonormal. It acts on ``axes`` (by default all), and its kernel is real if the
    space is.

    Examples
    --------
    >>> import odl
    >>> sensing = random_sensing(odl.rn((16, 16)), 0.25, rng=0)
    >>> sensing.range.shape, round(sensing.norm(), 12)
    ((64,), 1.0)
    """
    shape = sensed_shape(space, axes)
    rng = np.random.default_rng(rng)
    mask = random_mask(shape, ratio, rng=rng)
    kernel = kernel_from_spectrum(random_phases(shape, rng, real=space.is_real), real=space.is_real)
    return CirculantOperator(space, kernel, mask, axes=axes)


def sample_patches(
    images: Any,
    patch_shape: int | Sequence[int],
    count: int,
    *,
    axes: int | Sequence[int] | None = None,
    rng: Seed = None,
) -> np.ndarray:
    """Cut patches at uniformly random places, the same number from each image.

    Parameters
    ----------
    images : array or sequence of arrays
        One image or several, of any sizes.
    patch_shape : int or sequence of int
        One integer is repeated on every axis longer than 4 of the first image, or on ``axes``.
    count : int
    axes : int or sequence of int, optional
        The axes on which patches lie; the others hold separate planes. By default the last ones,
        except for a last axis of at most 4 colours.
    rng : seed or generator, optional

    Returns
    -------
    numpy.ndarray
        Shape ``(count, *patch_shape)``, in random order.

    Examples
    --------
    >>> sample_patches([np.ones((20, 30)), np.ones((9, 9))], 8, 5, rng=0).shape
    (5, 8, 8)
    """
    sides = checks.sizes("patch_shape", patch_shape)
    sources = checks.images("images", images, len(sides))
    if np.ndim(patch_shape) == 0:
        long_axes = sum(n > CHANNELS for n in sources[0].shape) or sources[0].ndim
        sides *= long_axes if axes is None else np.size(axes)
    count = checks.integer("count", count)
    rng = np.random.default_rng(rng)
    owners = rng.permutation(len(sources))[rng.permutation(count) % len(sources)]
    out = np.empty((count, math.prod(sides)), np.result_type(*{image.dtype for image in sources}))
    ends = np.cumsum(np.bincount(owners, minlength=len(sources))).tolist()
    places = np.argsort(owners, stable=True)
    for image, first, last in zip(sources, [0, *ends], ends, strict=False):
        along = patches.spatial_axes(image.shape, len(sides), axes, "patch_shape")
        checks.fits("patch_shape", sides, tuple(image.shape[axis] for axis in along))
        order = [axis for axis in range(image.ndim) if axis not in along] + list(along)
        spans = (1,) * (image.ndim - len(sides)) + sides
        corners = sum(
            rng.integers(image.shape[axis] - span + 1, size=last - first)
            * math.prod(image.shape[axis + 1 :])
            for axis, span in zip(order, spans, strict=True)
        )
        rows = patches.cut(
            image, np.asarray(corners), patches.patch_offsets(image.shape, sides, along)
        )
        if len(sources) == 1:
            return rows.reshape(count, *sides)
        out[places[first:last]] = rows
    return out.reshape(count, *sides)
