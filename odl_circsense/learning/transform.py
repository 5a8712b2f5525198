"""Doubly sparse transforms learned from patches, after Ravishankar and Bresler."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from ..core import arrays, checks
from ..core.iteration import Callback, Result, Run
from ..core.shrinkage import keep_largest
from ..core.threads import chunks, parallel_map, serial_blas
from ..operators.bases import basis_matrix
from ..operators.transform import read_square_matrix
from .transform_update import TransformFit

# The paper's weight 4e5 and step 2e-9, in units of the energy of its patches, 1.31e8.
_WEIGHT = 3.06e-3
_STEP = 0.2616
_CONDITION = 1.6  # above it, a lower sparsification error stops meaning a better image
_CHUNK_ENTRIES = 2**17


@dataclass(frozen=True, kw_only=True, eq=False)
class TransformResult(Result):
    """What `learn_transform` returns; ``history`` is the sparsification error in each round.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array
        B, for `DoublySparseTransform`.
    sparsification_error : float
        ``||W Y - X||^2 / ||W Y||^2`` for the patches Y without their means and their codes X.
    recovery_error : float
        ``||Y - W^-1 X||^2 / ||Y||^2``.
    psnr : float
        The recovery PSNR in dB, for the ``peak`` that was given or inferred.
    condition : float
        The condition number of B, and so of W.
    """

    matrix: scipy.sparse.csr_array = field(repr=False)
    sparsification_error: float
    recovery_error: float
    psnr: float
    condition: float


def _code(rows: np.ndarray, matrix: np.ndarray, sparsity: int) -> tuple[np.ndarray, float]:
    """Return ``X Y^H`` and ``||X||^2`` for the sparse codes X of ``B Y``."""
    analysis = matrix.T.astype(rows.dtype)

    def work(part: slice) -> tuple[np.ndarray, float]:
        codes = keep_largest(rows[part] @ analysis, sparsity)
        return codes.T @ rows[part].conj(), arrays.inner(codes, codes)

    parts = chunks(len(rows), max(_CHUNK_ENTRIES // len(matrix), 256))
    cross, energy = np.zeros_like(matrix), 0.0
    for part_cross, part_energy in parallel_map(work, parts):
        cross += part_cross
        energy += part_energy
    return cross, energy


def _errors(rows: np.ndarray, matrix: np.ndarray, sparsity: int) -> tuple[float, float]:
    """Return the normalised sparsification error, and the recovery error for unit energy."""
    coefficients = arrays.product(rows, matrix.T)
    lost = coefficients - keep_largest(coefficients.copy(), sparsity)
    return (
        (arrays.norm(lost) / (arrays.norm(coefficients) or 1.0)) ** 2,
        arrays.norm(arrays.product(lost, np.linalg.inv(matrix).T)) ** 2,
    )


def _usual_peak(largest: float) -> float:
    """Return 1, 255 or 65535 for data that fill a good part of such a range, else ``largest``."""
    return next((top for top in (1, 255, 65535) if top / 4 < largest <= top), largest or 1.0)


def nonzero_count(density: Any, size: int) -> int:
    """Return the number of non-zeros in a matrix B of this density and side."""
    count = round(checks.number("density", density, positive=True, high=1) * size**2)
    if count < size:
        raise ValueError(
            f"density must be at least 1/{size} for an invertible {size} x {size} matrix, "
            f"got {density}"
        )
    return count


def learn_transform(
    patches: Any,
    sparsity: int,
    *,
    density: float = 0.25,
    basis: Any = "dct",
    weight: float | None = None,
    method: str = "projected",
    warmup: int | None = None,
    step: float | None = None,
    peak: float | None = None,
    init: Any = None,
    maxiter: int = 120,
    tol: float = 1e-4,
    callback: Callback = None,
    progress: bool | None = None,
) -> TransformResult:
    """Learn a sparse matrix B such that ``W = B Phi`` makes patches sparse.

    This minimises ``||W Y - X||^2 + weight (||B||^2 - log|det B|)`` over B with the given density
    and codes X with the given sparsity: problem (P2), or (P1) at density 1.

    Parameters
    ----------
    patches : array of shape ``(count, *patch_shape)``
        Real or complex. Their means are removed here.
    sparsity : int
        T0, the number of coefficients kept in each patch.
    density : float
        The share of B's entries that may be non-zero.
    basis : str or array
        Phi, as for `DoublySparseTransform`.
    weight : float, optional
        The paper's lambda and mu, in the squared unit of the patches. The default is 0.00306
        times their energy, as in its first experiment; ``"projected"`` raises that for as long as
        the condition number of B exceeds 1.6.
    method : {"projected", "cg"}
        ``"projected"`` takes projected gradient steps among sparse matrices. ``"cg"`` is the
        paper's: 30 conjugate gradient steps, then thresholding.
    warmup : int, optional
        The number of first rounds in which B stays dense. ``"projected"`` solves these in closed
        form while it raises the sparsity, by default for a third of ``maxiter``; ``"cg"``,
        resumed runs and runs on under eight patches for each entry of a patch have none.
    step : float, optional
        The step length of ``"cg"``; by default 0.26 over the energy of the patches.
    peak : float, optional
        The white level for the PSNR. By default 1, 255 or 65535 if the patches fill over a
        quarter of that range, else their largest modulus.
    init : array or result, optional
        A matrix to start from, or an earlier result to resume; by default the identity.
    maxiter, tol
        Stop once a round after the warm-up changes B by less than ``tol``, relatively.
    callback : callable, optional
        Gets B as a dense array after each round.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.

    Examples
    --------
    >>> patches = np.random.default_rng(0).standard_normal((300, 4, 4)).cumsum(axis=1)
    >>> result = learn_transform(patches, 4)
    >>> result.matrix.shape, result.matrix.nnz <= 64
    ((16, 16), True)
    """
    run = Run("learn_transform", maxiter, tol, callback, progress)
    patches = checks.array("patches", patches, min_ndim=2)
    phi = basis_matrix(basis, patches.shape[1:])
    size = len(phi)
    sparsity = checks.integer("sparsity", sparsity, 1, size, "the patch size")
    nonzeros = nonzero_count(density, size)
    projected = checks.choice("method", method, ("projected", "cg")) == "projected"
    if warmup is None:
        # On few patches a dense B learns them by heart, and thresholding leaves nothing of it.
        plenty = len(patches) >= 8 * size or nonzeros == size**2
        warmup = run.maxiter // 3 if projected and plenty and init is None else 0
    warmup = checks.integer("warmup", warmup, 0, run.maxiter - 1, "less than maxiter")
    largest = float(np.abs(patches).max())
    peak = _usual_peak(largest) if peak is None else checks.number("peak", peak, positive=True)

    rows = arrays.cast(patches.reshape(-1, size), single=False)
    rows = arrays.product(rows - rows.mean(axis=1, keepdims=True), phi.T)
    scale = arrays.norm(rows)
    rows *= 1 / scale if scale > 1e-14 * largest * math.sqrt(rows.size) else 0  # flat patches
    energy = scale**2 if rows.any() else 1.0
    steered = projected and weight is None
    weight = _WEIGHT if weight is None else checks.number("weight", weight, positive=True) / energy
    step = _STEP if step is None else checks.number("step", step, positive=True) * energy
    matrix = np.eye(size, dtype=rows.dtype)
    if init is not None:
        given = getattr(init, "matrix", init)
        initial = read_square_matrix("init", given, size, real=not arrays.is_complex(rows))
        matrix = initial.values @ matrix
        if np.linalg.matrix_rank(matrix) < size:
            raise ValueError("init must be invertible, got a singular matrix")
    # The codes only steer B, so the default method finds them in single precision.
    coded = arrays.cast(rows, single=projected)

    with run, serial_blas():
        covariance = rows.T @ rows.conj()
        while run.active:
            warm, previous = run.niter < warmup, matrix
            kept = sparsity
            if warm and projected:
                kept = min(sparsity, 2 + int((sparsity - 1) * run.niter / warmup))
            cross, coded_energy = _code(coded, matrix, kept)
            total = np.vdot(matrix, matrix @ covariance).real
            # The trace of B in the second term keeps the rows that no code uses where they are.
            fit = TransformFit(covariance, cross + 1e-3 * projected * weight * matrix, weight)
            if not projected:
                matrix = fit.conjugate_gradient(matrix, step)
                if not np.isfinite(matrix).all():
                    raise ValueError(f"step must be smaller: {step / energy:.2g} diverged")
                matrix = matrix if warm else fit.sparsest(matrix, nonzeros)
            elif warm or nonzeros == size**2:
                matrix = fit.dense_optimum()
            else:
                matrix = fit.projected_gradient(matrix, nonzeros, 2)
            settled = not warm and (run.niter - warmup) % 10 == 9
            if steered and settled and (excess := np.linalg.cond(matrix) / _CONDITION) > 1:
                weight *= 1.1 * min(excess, 2) ** 2
            run.converged = not warm and arrays.norm(matrix - previous) <= run.tol * arrays.norm(
                previous
            )
            run.step(matrix.copy, max(1 - coded_energy / total, 0) if total else 0.0)
        sparsification_error, recovery_error = _errors(rows, matrix, sparsity)
    mean_square = recovery_error * energy / rows.size
    return TransformResult(
        matrix=scipy.sparse.csr_array(arrays.cast(matrix, single=arrays.is_single(patches))),
        sparsification_error=sparsification_error,
        recovery_error=recovery_error,
        psnr=10 * math.log10(peak**2 / mean_square) if mean_square else math.inf,
        condition=float(np.linalg.cond(matrix)),
        **run.summary(),
    )
