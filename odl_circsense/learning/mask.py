"""Row selection for a circulant operator: the binary program (19)/(25) of Xu, Yin and Osher."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import checks
from ..core.iteration import Callback, Result, Run, Seed
from ..operators.circulant import CirculantOperator
from ..operators.toeplitz import ToeplitzOperator
from .dense_rows import search_dense
from .quadratic import one_block
from .sampling import random_mask
from .stationary_rows import search_stationary

_MAX_DENSE_SIZE = checks.DENSE_LIMIT


@dataclass(frozen=True, kw_only=True, eq=False)
class MaskResult(Result):
    """What `learn_mask` returns; ``history`` is the lowest Gram error after each iteration.

    Above 4096 pixels or rows, it is the error in the shift-invariant model.

    Attributes
    ----------
    mask : numpy.ndarray
        Boolean, with the shape ``circulant.output_extent``.
    """

    mask: np.ndarray = field(repr=False)


def learn_mask(
    circulant: Any,
    dictionary: Any,
    ratio: float,
    *,
    init: Any = None,
    rng: Seed = None,
    maxiter: int = 300,
    tol: float | None = None,
    callback: Callback = None,
    progress: bool | None = None,
) -> MaskResult:
    """Choose the rows P of a circulant C that make the columns of ``P C Psi`` most orthonormal.

    The problem is NP-hard, so this is a local search. Up to 4096 pixels and rows it uses the exact
    objective: it swaps rows to a local optimum from a random start, from a greedy start, and then
    from perturbed copies of the best mask. Larger problems take near-linear time and memory:
    ``Psi Psi^H`` is replaced by the nearest circulant, and each iteration is a sweep that moves
    rows to where they overlap least with the others.

    Parameters
    ----------
    circulant : CirculantOperator or ToeplitzOperator
        Only its kernel counts, not its mask or normalisation. With a kernel for
        each colour or item, one mask serves them all, and their squared errors add.
    dictionary : linear ODL operator
        Psi, from coefficients to images.
    ratio : float
        The mask has exactly ``round(ratio * size)`` entries.
    init : mask or result, optional
        The start; by default ``random_mask(shape, ratio, rng=rng)``. The result never has a
        higher objective.
    rng : seed or generator, optional
    maxiter, tol
        Stop once 60 searches have lowered the error by less than ``tol`` each, relatively (default
        1e-7). Above 4096, stop once 3 sweeps have each gained less than ``tol`` times the total
        gain over a random mask (default 1e-3).
    callback : callable, optional
        Gets the best mask after each iteration.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.

    Examples
    --------
    >>> import odl, odl_circsense as cs
    >>> circulant = cs.CirculantOperator.from_psf(odl.rn(8), [0.5, 0.7, 0.5])
    >>> mask = learn_mask(circulant, odl.IdentityOperator(odl.rn(8)), 0.5, rng=0).mask
    >>> bool((mask != np.roll(mask, 1)).all())  # every second row, so that they overlap least
    True
    """
    checks.instance("circulant", circulant, CirculantOperator, ToeplitzOperator)
    extent, shape = circulant.extent, circulant.output_extent
    is_dense = max(math.prod(extent), math.prod(shape)) <= _MAX_DENSE_SIZE
    search, default_tol = (search_dense, 1e-7) if is_dense else (search_stationary, 1e-3)
    run = Run("learn_mask", maxiter, default_tol if tol is None else tol, callback, progress)
    rng = np.random.default_rng(rng)
    rows = np.flatnonzero(random_mask(shape, ratio, rng=rng))
    if init is not None:
        count, rows = len(rows), checks.mask_indices(getattr(init, "mask", init), shape)
        if len(rows) != count:
            raise ValueError(f"init must select {count} entries for this ratio, got {len(rows)}")
    block = one_block(dictionary)
    if block.target.shape != extent:
        raise ValueError(f"dictionary must make images of shape {extent}, got {block.target.shape}")
    taps = circulant.taps()
    item_taps = taps.reshape(-1, *taps.shape[-len(extent) :])
    column_count = len(item_taps) * block.source.size
    with run:
        for mask, objective in search(circulant, item_taps, block, rows, run, rng):
            run.step(mask.copy, math.sqrt(max(objective + column_count, 0)))
    return MaskResult(mask=mask.copy(), **run.summary())
