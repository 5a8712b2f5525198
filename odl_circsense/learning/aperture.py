"""A coded aperture of open and closed cells, designed for example images and a photon budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.fft

from ..core import arrays, checks, spectra
from ..core.arrays import Shape
from ..core.iteration import Callback, Result, Run, Seed
from .aperture_error import SensorError, WideError
from .design import image_spectrum

_LEAST_SCENE = 64
_AREAS_PER_OCTAVE = 4  # a pinhole of 1.4 times the best area, or 0.7, loses about 0.2 dB

# The error of a photograph sits at its edges. Detail of frequency f covers about 1 / (1 + f * this)
# of the image, and is that much stronger there than on average. In pixels; chosen by the PSNR of
# `reconstruct` on Berkeley training images. 16 to 50 do as well for half-open masks, but from 25
# on, pinholes come out too small.
_EDGE_SPACING = 20.0

# Chosen on Berkeley training images, with 128x128 masks and 2e4 to 2e6 photons. The linear error
# moved by under 0.1 dB between the settings tried.
_GREY = 0.8  # the share of the start's contrast that is removed
_STEP = 0.12  # at first; it falls to zero
_MOMENTUM = 0.9
_PUSH = 0.1  # how strongly the last steps drive grey cells apart
_STEP_SLACK = 1.5  # the accuracy of the linear solve for a gradient,
_FINAL_SLACK = 0.3  # and for the comparison of the finished masks
_FINAL_PROBES = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class ApertureResult(Result):
    """What `design_aperture` returns; ``history`` estimates the grey mask's error at each step.

    Attributes
    ----------
    mask : numpy.ndarray
        1.0 where the aperture is open, and 0.0 elsewhere.
    open_fraction : float
        The mean of the mask.
    """

    mask: np.ndarray = field(repr=False)
    open_fraction: float


class _Cells:
    """The pieces of a mask that open as one. The last on an axis takes the spare pixels."""

    def __init__(self, shape: Shape, feature: Shape) -> None:
        self.shape = tuple(n // side for n, side in zip(shape, feature, strict=True))
        owners = [
            np.minimum(np.arange(n) // side, count - 1)
            for n, side, count in zip(shape, feature, self.shape, strict=True)
        ]
        self._owner = np.ravel_multi_index(np.ix_(*owners), self.shape)
        self.areas = np.bincount(self._owner.ravel()).astype(float)
        squares = [(np.arange(n) - (n - 1) // 2) ** 2 for n in self.shape]
        self._squared_radii = reduce(np.add.outer, squares).ravel()

    def mask(self, values: np.ndarray) -> np.ndarray:
        """Give each pixel the value of its cell."""
        return values[self._owner]

    def means(self, pixels: np.ndarray) -> np.ndarray:
        """Return the mean of each cell."""
        return np.bincount(self._owner.ravel(), pixels.ravel()) / self.areas

    def opened(self, scores: np.ndarray, area: float) -> np.ndarray:
        """Open the cells with the highest scores: at least one, and as near ``area`` as can be."""
        order = np.argsort(-scores, stable=True)
        values = np.zeros(len(order))
        values[order[: 1 + np.abs(np.cumsum(self.areas[order]) - area).argmin()]] = 1
        return values

    def projected(self, values: np.ndarray, area: float) -> np.ndarray:
        """Return the nearest grey values from 0 to 1 that pass as much light as ``area``."""
        low, high = values.min() - 1, values.max()
        for _ in range(24):
            level = (low + high) / 2
            too_open = (values - level).clip(0, 1) @ self.areas > area
            low, high = (level, high) if too_open else (low, level)
        return (values - low).clip(0, 1)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Move the open cells to the middle, so that a few holes cast the scene on the sensor."""
        grid = values.reshape(self.shape)
        for axis, places in enumerate(np.nonzero(grid)):
            grid = np.roll(grid, (self.shape[axis] - 1 - places.min() - places.max()) // 2, axis)
        return grid.ravel()

    def hole(self, area: float) -> np.ndarray:
        """Return one round hole in the middle."""
        return self.opened(-self._squared_radii, area)

    def round_areas(self) -> list[float]:
        """Return areas at which `hole` has no ragged rim, from one cell to all of them."""
        whole = np.unique(np.bincount(self._squared_radii, self.areas).cumsum())
        wanted = np.geomspace(whole[-1], whole[0], _AREAS_PER_OCTAVE * len(self.areas).bit_length())
        return np.unique([whole[np.abs(whole - area).argmin()] for area in wanted]).tolist()

    def random(self, area: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield random masks with square holes of growing size."""
        longest = max(self.shape)
        for side in np.unique(np.geomspace(1, longest, 2 * longest.bit_length(), dtype=int)):
            holes = rng.random([-(-n // side) for n in self.shape])
            scores = holes[np.ix_(*(np.arange(n) // side for n in self.shape))]
            yield self.centred(self.opened(scores.ravel(), area))


def _descend(
    error: SensorError, cells: _Cells, start: np.ndarray, run: Run, rng: np.random.Generator
) -> np.ndarray:
    """Take projected stochastic gradient steps on grey cells, with a rising push to 0 and 1."""
    area = start @ cells.areas
    values, velocity = cells.projected((1 - _GREY) * start, area), np.zeros(len(start))
    while run.active:
        estimate, gradient = error.with_gradient(cells.mask(values), error.probe(rng), _STEP_SLACK)
        slope, done = cells.means(gradient), run.niter / run.maxiter
        velocity = _MOMENTUM * velocity + (slope - slope.mean()) / (slope.std() or 1)
        values = (1 + _PUSH * done**2) * values - _STEP * (1 - done) * velocity
        values = cells.projected(values, area)
        run.step(partial(cells.mask, values), estimate)
        run.converged = np.abs(values - values.round()) @ cells.areas < run.tol * area
    return cells.opened(values, area)


def _relative_spectrum(images: Any, grid: Shape) -> tuple[np.ndarray, float]:
    """Return the spectrum of the examples' edges at a mean of one, and their mean."""
    sources = checks.images("images", images, len(grid))
    if any(map(arrays.is_complex, sources)):
        raise ValueError("images must be real intensities, got complex ones")
    if (mean := float(np.mean([image.mean() for image in sources]))) <= 0:
        raise ValueError(f"images must be intensities with a positive mean, got {mean:g}")
    excess = 1 + _EDGE_SPACING * spectra.frequency_radius(grid)
    return excess * image_spectrum(sources, grid, None) / mean**2, mean


def design_aperture(
    shape: int | Sequence[int],
    images: Any,
    *,
    photons: float,
    read_noise: float = 0.0,
    binning: int | Sequence[int] = 1,
    feature: int | Sequence[int] = 1,
    open_fraction: float | None = None,
    scene_shape: int | Sequence[int] | None = None,
    rng: Seed = None,
    maxiter: int = 200,
    tol: float = 0.01,
    callback: Callback = None,
    progress: bool | None = None,
) -> ApertureResult:
    """Design a mask of open and closed cells for a camera with a regular sensor.

    The expected counts are ``ConvolutionOperator(space, photons * mask / mask.size,
    binning=binning)(x)``. The mask lowers the error of the best linear estimate of a scene with the
    spectrum of the examples' edges, under photon and read noise. The search starts from a random
    mask of the best hole size. That start, or one round hole, is returned if its error is lower.

    Parameters
    ----------
    shape : sequence of int
        The size of the mask's shadow on the sensor, in pixels before binning.
    images : array or sequence of arrays
        Example scenes of any sizes, in the unit to which ``photons`` refers; divide 8-bit
        photographs by 255.
    photons : float
        The counts in one datum, after binning, for a scene of ones and a fully open aperture.
    read_noise : float
        The standard deviation that the sensor adds to one datum, in counts.
    binning : int or sequence of int
        As for `ConvolutionOperator`.
    feature : int or sequence of int
        The side of the smallest hole or bar that can be made, in pixels. The mask is constant on
        cells of this size; the last cell of an axis takes the spare pixels.
    open_fraction : float, optional
        The share of the mask that is open, to the nearest cell. By default it is chosen too.
        Without read noise, one pinhole is then often best.
    scene_shape : sequence of int, optional
        The size of the scene and of the sensor, before binning. By default that of the mask, but
        at least 64. Light that misses the sensor is lost, and the design allows for that.
    rng : seed or generator, optional
    maxiter, tol
        The mask turns from grey to 0 and 1 over ``maxiter`` steps. Stop once rounding it would move
        less than the share ``tol`` of the light.
    callback : callable, optional
        Gets the grey mask after each step.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.

    Examples
    --------
    >>> import pywt
    >>> scene = pywt.data.ascent() / 255
    >>> design = design_aperture((16, 16), scene, photons=1e4, feature=2, open_fraction=0.5, rng=0)
    >>> design.mask.shape, np.unique(design.mask).tolist(), design.open_fraction
    ((16, 16), [0.0, 1.0], 0.5)
    """
    run = Run("design_aperture", maxiter, tol, callback, progress)
    shape = checks.sizes("shape", shape)
    photons = checks.number("photons", photons, positive=True)
    read_noise = checks.number("read_noise", read_noise)
    binning = checks.sizes("binning", binning, len(shape))
    sides = checks.sizes("feature", feature, len(shape))
    if np.greater(sides, shape).any():
        raise ValueError(f"feature must fit the mask of shape {shape}, got {feature}")
    cells, size, rng = _Cells(shape, sides), math.prod(shape), np.random.default_rng(rng)
    if open_fraction is None:
        areas = cells.round_areas()
    else:
        areas = [size * checks.number("open_fraction", open_fraction, positive=True, high=1)]
    if scene_shape is None:
        scene_shape = [max(n, _LEAST_SCENE) for n in shape]
    scene = -(-np.array(checks.sizes("scene_shape", scene_shape, len(shape))) // binning) * binning

    # On a grid of the mask's own size, the zeros of its spectrum would lie between the frequencies.
    bins = -(-2 * np.maximum(shape, scene) // binning)
    grid = tuple(b * scipy.fft.next_fast_len(n) for b, n in zip(binning, bins, strict=True))
    spectrum, mean = _relative_spectrum(images, grid)
    wide = WideError(spectrum, photons * mean / size, read_noise, binning)
    error = SensorError(wide, tuple(scene.tolist()))

    def wide_error(values: np.ndarray) -> float:
        return wide(cells.mask(values))

    start = min((one for area in areas for one in cells.random(area, rng)), key=wide_error)
    with run:
        candidates = [_descend(error, cells, start, run, rng), start]
    candidates.append(min(map(cells.hole, areas), key=wide_error))
    probes = [error.probe(rng) for _ in range(_FINAL_PROBES)]
    mask = min(
        map(cells.mask, candidates),
        key=lambda mask: sum(error(mask, probe, _FINAL_SLACK) for probe in probes),
    )
    run.history = [mean**2 * estimate for estimate in run.history]
    return ApertureResult(mask=mask, open_fraction=float(mask.mean()), **run.summary())
