"""Reconstruction with nothing to tune."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import odl

from ..core.iteration import Callback
from ..noise.poisson import Poisson
from ..operators.dictionary import PatchDictionary
from ..operators.transform import DoublySparseTransform
from ..priors.learned import LearnedPrior
from .batches import select_request, solve_request
from .diagnostics import warn_of_misfit
from .request import Request
from .result import Reconstruction
from .settings import Settings


def reconstruct(
    forward: odl.Operator,
    data: Any,
    *,
    settings: Settings | None = None,
    noise: float | str | Poisson | None = None,
    prior: str | LearnedPrior | PatchDictionary | Callable[[np.ndarray, float], Any] | None = None,
    strength: float = 1.0,
    bounds: tuple[Any, Any] | None = None,
    boundary: str = "auto",
    transform: DoublySparseTransform | None = None,
    effort: str = "normal",
    data_weights: Any = None,
    nonnegative: bool = False,
    init: Any = None,
    axes: int | Sequence[int] | None = None,
    density: float = 0.25,
    maxiter: int | None = None,
    tol: float = 0.02,
    callback: Callback = None,
    progress: bool | None = None,
) -> Reconstruction:
    """Recover an image from linear measurements, with nothing to tune.

    It selects the grid, the noise model, the priors and their weights by validation, as
    `select_settings` does, and then solves with these settings on all data. The work is done on
    the CPU; the result is an element of ``forward.domain`` on any back end.

    Parameters
    ----------
    forward : linear ODL operator
        On a real or complex tensor space of any dimension. Axes of size 4 or less are channels.
        Along the other batch axes of this package's operators, each item is solved by itself,
        and so is each part of an `odl.DiagonalOperator`; these lie along the first axis.
    data : array or element
    settings : Settings, optional
        Use these, and select nothing. Outliers and detector offsets are still fitted to the data.
    noise : float, "poisson" or Poisson, optional
        A number is the standard deviation of a measurement of weight 1: the data are fitted no more
        closely than that, and zero makes them exact. By default it is estimated.
    prior : "tv", LearnedPrior, PatchDictionary or callable, optional
        Total variation alone; a learned prior; a dictionary, whose overlapping patches are coded
        by OMP; or any ``denoise(image, sigma)`` on NumPy arrays in the image's unit, for which
        the image may be padded. By default, a blend of total variation and groups of patches.
    strength : float
        A factor on the chosen weight; more is smoother. It has no effect on exact data.
    bounds : (low, high), optional
        Each is None, a number or an array. ``low == high`` marks a known pixel.
    boundary : {"auto", "extended", "zero", "periodic"}
        The scene outside the image, for a PSF or a ray transform. ``"extended"`` estimates it.
    transform : DoublySparseTransform, optional
        Take the sparsity of overlapping patches in this transform as the prior, at any stride.
    effort : {"normal", "high"}
        ``"high"`` takes five times the iterations, and all patch sizes in each of them.
    data_weights : array, optional
        Inverse variances up to a factor. Zero drops a measurement, which may then be NaN.
    nonnegative : bool
        Constrain ``x >= 0``.
    init : array, element or result, optional
        The image from which the final solve starts.
    axes : int or sequence of int, optional
        The axes on which patches lie; name a batch axis to solve its items together.
    density : float
        The fraction of non-zeros in the matrix B of ``result.transform``.
    maxiter, tol
        The final solve lowers its thresholds over nine tenths of ``maxiter`` iterations, and stops
        once an iteration changes the image by less than ``tol`` of its standard deviation. By
        default they fall for the settings' ``iteration_count``, and 200 more are allowed.
    callback : callable, optional
        Gets the image after each of those iterations.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.

    Warns
    -----
    MisfitWarning
        If no image explains the data.

    Examples
    --------
    >>> import odl_circsense as cs, pywt
    >>> image = pywt.data.camera()[100:164, 200:264]
    >>> sensing = cs.design_sensing(odl.rn(image.shape), pywt.data.ascent(), 0.3, rng=0)
    >>> error = reconstruct(sensing, sensing(image)).x.asarray() - image
    >>> bool(np.sqrt(np.mean(error**2)) < 8)
    True
    """
    request = Request(**locals())
    result = solve_request(request).build_result(request)
    warn_of_misfit(result.misfit)
    return result


def complete_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return all options of `reconstruct`; an unknown one raises a TypeError."""
    arguments = inspect.signature(reconstruct).bind(None, None, **options)
    arguments.apply_defaults()
    return arguments.kwargs


def select_settings(forward: odl.Operator, data: Any, **options: Any) -> Settings:
    """Return the `Settings` that `reconstruct` would use, without the final solve.

    The arguments are those of `reconstruct`.

    Examples
    --------
    >>> import pywt
    >>> image = pywt.data.camera()[100:148, 200:248]
    >>> identity = odl.IdentityOperator(odl.rn(image.shape))
    >>> first, second = np.random.default_rng(0).normal(image, 20, (2, 48, 48))
    >>> settings = select_settings(identity, first, prior="tv")
    >>> reconstruct(identity, second, settings=settings).settings == settings
    True
    """
    request = Request(forward, data, **complete_options(options))
    return request.collect_settings(select_request(request))
