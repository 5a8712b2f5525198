"""Circulant kernels learned from a dictionary, after Xu, Yin and Osher."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks, fft, spectra
from ..core.arrays import Shape
from ..core.iteration import Callback, Result, Run, Seed
from ..core.threads import serial_blas
from ..operators.base import ArrayOperator
from ..operators.dictionary import PatchDictionary
from ..operators.foreign import dense_matrix
from .quadratic import Quadratic, in_frequencies, one_block, quadratic_for
from .sampling import kernel_from_spectrum, random_phases

_UNSEEN = 1e-10  # share of the largest energy under which no atom has a frequency
_COARSENING_FACTOR = 4
_MIN_COARSE_TILES = 25
_COARSE_TOLERANCE = 1e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelResult(Result):
    """What `learn_kernel` returns; ``history`` is the objective after each iteration.

    Attributes
    ----------
    kernel : numpy.ndarray
        The first row of the circulant matrix, random part included.
    power : numpy.ndarray
        The learned ``|fftn(kernel)|**2`` before the random part is mixed in, in FFT order.
    """

    kernel: np.ndarray = field(repr=False)
    power: np.ndarray = field(repr=False)


def minimise(
    quadratic: Quadratic, run: Run, *, real: bool, start: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Solve the program by accelerated projected gradient; return z and its optimality measure.

    A has no negative entry, so ``diag(A v / v)`` majorises it for any ``v > 0``. In the metric
    for ``v = 1 / f`` the number of iterations hardly depends on the image size.
    """
    shape = quadratic.linear.shape
    hessian = quadratic.folded_hessian if real else quadratic.hessian

    def unknowns(x: np.ndarray) -> np.ndarray:  # a real kernel has half as many
        return spectra.folded(x) if real else x

    def whole(x: np.ndarray) -> np.ndarray:
        return spectra.unfolded(x, shape) if real else x.copy()

    linear = unknowns(quadratic.linear)
    # How many frequencies each unknown stands for.
    counts = np.where(2 * np.arange(linear.shape[-1]) % shape[-1], 1.0 + real, 1.0)
    if not linear.max() > 0:
        raise ValueError("dictionary must have a non-zero atom, got only zeros")
    seen = linear > _UNSEEN * linear.max()
    guess = np.divide(1, linear, out=np.zeros_like(linear), where=seen)
    product = hessian(guess)
    step = np.divide(guess, product, out=np.zeros_like(linear), where=seen)
    if start is None:
        factor = arrays.inner(counts * guess, linear) / arrays.inner(counts * guess, product)
        z, product = factor * guess, factor * product
    else:
        z = unknowns(start) * seen
        product = hessian(z)
    ahead, product_ahead, momentum, error = z, product, 1.0, math.inf
    while run.active:
        previous, product_previous = z, product
        gradient = product_ahead - linear
        z = np.maximum(ahead - step * gradient, 0)
        product = hessian(z)
        change = z - previous
        if arrays.inner(gradient * (z > 0), change) > 0:
            momentum = 1.0
        following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        reach, momentum = (momentum - 1) / following, following
        ahead, product_ahead = z + reach * change, product + reach * (product - product_previous)
        # The projected gradient step, relative to z; both are measured in units of 1 / f.
        error = arrays.norm(np.minimum(step * (product - linear), z) * linear)
        error /= arrays.norm(z * linear) or 1.0
        run.converged = error <= run.tol
        run.step(partial(whole, z), arrays.inner(counts * z, product / 2 - linear))
    z, seen = whole(z), whole(seen) > 0
    z[~seen] = z[seen].mean()  # any value is optimal there; this one still measures them
    return z, error


def _solve_power(
    dictionary: ArrayOperator, run: Run, *, real: bool, start: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Run `minimise`; a large tiled dictionary starts from the optimum on a smaller image.

    The optimum changes little with the image size, so that saves about a third of the iterations.
    """
    quadratic = quadratic_for(dictionary)
    if start is None and isinstance(dictionary, PatchDictionary) and dictionary.is_tiled:
        tile_counts = [max(count // _COARSENING_FACTOR, 1) for count in dictionary.grid.counts]
        if math.prod(tile_counts) >= _MIN_COARSE_TILES:
            shape = tuple(np.multiply(tile_counts, dictionary.patch_shape).tolist())
            space = odl.tensor_space(shape, dtype=dictionary.range.dtype_identifier)
            coarse = PatchDictionary(space, dictionary.atoms)
            coarse_run = Run(run.name, 100, _COARSE_TOLERANCE, None, False)
            power, _ = _solve_power(coarse, coarse_run, real=real)
            start = spectra.resampled(power, dictionary.target.shape)
    return minimise(quadratic, run, real=real, start=start)


@dataclass(frozen=True)
class Draw:
    """The random part of a learned kernel: its phases, and the Gaussian kernel mixed into it."""

    phases: np.ndarray
    gaussian: np.ndarray
    real: bool

    @classmethod
    def new(cls, shape: Shape, rng: np.random.Generator, *, real: bool) -> Draw:
        phases = random_phases(shape, rng, real=real)
        gaussian = fft.dft(rng.standard_normal(shape))
        return cls(phases, gaussian / arrays.norm(gaussian), real)

    def mix_flat_spectrum(self, learned: np.ndarray, flat_fraction: float) -> np.ndarray:
        """Return the kernel whose power is a convex combination of the learned one and its mean."""
        power = np.abs(learned) ** 2
        phases = np.divide(learned, np.abs(learned), out=self.phases.copy(), where=power > 0)
        gains = np.sqrt((1 - flat_fraction) * power + flat_fraction * power.mean())
        return kernel_from_spectrum(gains * phases, real=self.real)

    def mix_gaussian_kernel(self, learned: np.ndarray, random_fraction: float) -> np.ndarray:
        """Mix a learned spectrum with the Gaussian one, keeping the learned one's norm."""
        size = arrays.norm(learned)
        spectrum = (1 - random_fraction) * learned + random_fraction * size * self.gaussian
        # Images keep most of their energy in the mean, so a draw must not all but cancel its gain.
        floor = 2 * random_fraction * size / math.sqrt(learned.size)
        if abs(spectrum.flat[0]) < floor:
            spectrum.flat[0] = floor * self.phases.flat[0]
        spectrum *= size / (arrays.norm(spectrum) or 1.0)
        return kernel_from_spectrum(spectrum, real=self.real)


def _closed_form(dictionary: ArrayOperator, *, real: bool) -> np.ndarray:
    """Return the spectrum (15), which minimises ``||C Psi - I||``."""
    rows, columns = dictionary.target.size, dictionary.source.size
    if rows != columns:
        raise ValueError(
            f'dictionary must be square for model="closed_form", got {rows} x {columns}'
        )
    checks.dense_size("the range of dictionary", rows, 'use model="gram"')
    shape = dictionary.target.shape
    spectral = in_frequencies(dense_matrix(dictionary.apply, dictionary.source), shape)
    overlap = spectral.diagonal().conj().reshape(shape)
    energy = (np.abs(spectral) ** 2).sum(axis=1).reshape(shape)
    if real:
        overlap, energy = (
            overlap + spectra.mirrored(overlap).conj(),
            energy + spectra.mirrored(energy),
        )
    return np.divide(overlap, energy, out=np.zeros_like(overlap), where=energy > 0)


def learn_kernel(
    dictionary: Any,
    *,
    random_fraction: float = 0.4,
    mixture: str = "gaussian",
    real: bool | None = None,
    model: str = "gram",
    toeplitz: bool = False,
    init: Any = None,
    rng: Seed = None,
    maxiter: int = 5000,
    tol: float = 1e-7,
    callback: Callback = None,
    progress: bool | None = None,
) -> KernelResult:
    """Learn a circulant kernel C that makes the columns of ``C Psi`` nearly orthonormal.

    This solves the quadratic program (12)/(22) for the power spectrum, draws random phases, and
    mixes the result with a random kernel as the paper's image experiments do.

    Parameters
    ----------
    dictionary : linear ODL operator
        Psi, from coefficients to images. A tiled `PatchDictionary` may have any size, and the
        kernel then covers its ``axes``. Any other operator may have up to 4096 pixels.
    random_fraction : float
        The weight of the random kernel. Learned spectra have exact zeros, which it fills.
    mixture : {"gaussian", "flat"}
        ``"gaussian"`` adds a Gaussian kernel, as the paper does, and keeps the gain for the image's
        mean at ``2 * random_fraction`` times the average gain or more. ``"flat"`` mixes the power
        spectrum with a flat one, which has no random dips; use it for photographs.
    real : bool, optional
        Whether the kernel is real; by default, whether the image space is.
    model : {"gram", "closed_form"}
        ``"closed_form"`` minimises ``||C Psi - I||`` instead, by (15), for a square dictionary.
    toeplitz : bool
        Interpolate the spectrum to ``2 n - 1`` taps on each axis, for `ToeplitzOperator`.
    init : array or result, optional
        A power spectrum to start from, or an earlier result to resume.
    rng : seed or generator, optional
    maxiter, tol
        Stop once a projected gradient step changes the spectrum by less than ``tol``, relatively.
        A `ConvergenceWarning` tells if that has not happened.
    callback : callable, optional
        Gets a copy of the power spectrum after each iteration.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.

    Examples
    --------
    An orthonormal basis needs a flat spectrum:

    >>> import odl
    >>> learn_kernel(odl.IdentityOperator(odl.rn(4)), rng=0).power.round(6).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    run = Run("learn_kernel", maxiter, tol, callback, progress)
    random_fraction = checks.number("random_fraction", random_fraction, high=1)
    model = checks.choice("model", model, ("gram", "closed_form"))
    mixture = checks.choice("mixture", mixture, ("gaussian", "flat"))
    block = one_block(dictionary)
    shape = block.target.shape
    real = not block.target.is_complex if real is None else bool(real)
    rng = np.random.default_rng(rng)
    if init is not None:
        init = checks.nonnegative("init", getattr(init, "power", init), shape) + np.zeros(shape)

    if model == "closed_form":
        spectrum = _closed_form(block, real=real)
        power, run.converged = np.abs(spectrum) ** 2, True
    else:
        with run, serial_blas():
            power, error = _solve_power(block, run, real=real, start=init)
        run.warn_unless_converged(error)
    taps = tuple(2 * n - 1 for n in shape) if toeplitz else shape
    draw = Draw.new(taps, rng, real=real)
    if toeplitz:  # a Toeplitz kernel is a column where a circulant one is a row
        spectrum = np.sqrt(spectra.mirrored(spectra.resampled(power, taps))) * draw.phases
    elif model == "gram":
        spectrum = np.sqrt(power) * draw.phases
    mix = draw.mix_flat_spectrum if mixture == "flat" else draw.mix_gaussian_kernel
    single = block.target.is_single
    return KernelResult(
        kernel=arrays.cast(mix(spectrum, random_fraction), single=single),
        power=arrays.cast(power, single=single),
        **run.summary(),
    )
