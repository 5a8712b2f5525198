"""A dictionary and its sensing operator learned together: Algorithm 2 of Xu, Yin and Osher."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.iteration import Callback, Result, Run, Seed
from ..core.threads import serial_blas
from ..operators.circulant import CirculantOperator
from .kernel import Draw, minimise
from .ksvd import Training, ksvd_round
from .omp import unit_rows
from .quadratic import DenseQuadratic
from .sampling import random_mask


@dataclass(frozen=True, kw_only=True, eq=False)
class CoupledResult(Result):
    """What `learn_coupled` returns; ``history`` is the root of (27) per entry, after each round.

    Attributes
    ----------
    atoms : numpy.ndarray
        Shape ``(n_atoms, *patch_shape)``, each of unit norm.
    kernel, mask : numpy.ndarray
        Of the patch shape. Sense with ``CirculantOperator(space, kernel, mask, normalize=True)``.
    """

    atoms: np.ndarray = field(repr=False)
    kernel: np.ndarray = field(repr=False)
    mask: np.ndarray = field(repr=False)


def learn_coupled(
    patches: Any,
    n_atoms: int,
    sparsity: int,
    ratio: float,
    *,
    alpha: float = 1 / 32,
    random_fraction: float = 0.4,
    real: bool | None = None,
    init: Any = None,
    rng: Seed = None,
    maxiter: int = 100,
    tol: float = 5e-4,
    callback: Callback = None,
    progress: bool | None = None,
) -> CoupledResult:
    """Learn a dictionary and a partial circulant operator Phi for patches, in alternation.

    Each round learns the kernel for the current atoms, then does one round of K-SVD on
    ``alpha ||X - Psi Theta||^2 + ||Phi (X - Psi Theta)||^2``. The phases, the Gaussian part and
    the mask are drawn once, since new draws would change the objective in every round.

    Parameters
    ----------
    patches : array of shape ``(count, *patch_shape)``
        Vectors, or patches with several axes.
    n_atoms, sparsity
        As for `learn_dictionary`.
    ratio : float
        Measurements for each entry of a patch.
    alpha : float
        The weight of the error in the patch, beside the error in its measurements.
    random_fraction, real
        As for `learn_kernel`.
    init : array or result, optional
        Atoms to start from. An earlier coupled result also keeps its mask; with the same ``rng``
        the run resumes.
    rng, maxiter, tol, callback, progress
        As for `learn_dictionary`.

    Examples
    --------
    >>> patches = np.random.default_rng(0).standard_normal((200, 4, 4))
    >>> result = learn_coupled(patches, 20, 3, 0.5, rng=0)
    >>> result.kernel.shape, int(result.mask.sum())
    ((4, 4), 8)
    """
    run = Run("learn_coupled", maxiter, tol, callback, progress)
    training = Training.read(patches, n_atoms, sparsity, init)
    alpha = checks.number("alpha", alpha, positive=True)
    random_fraction = checks.number("random_fraction", random_fraction, high=1)
    signals, atoms, shape = training.signals, training.atoms, training.shape[1:]
    checks.dense_size("a patch", signals.shape[1], "use learn_dictionary and learn_kernel")
    real = not arrays.is_complex(signals) if real is None else bool(real)
    rng = np.random.default_rng(rng)
    mask, draw = random_mask(shape, ratio, rng=rng), Draw.new(shape, rng, real=real)
    if isinstance(init, CoupledResult) and init.mask.sum() == mask.sum():
        mask = init.mask.copy()
    space = odl.cn(shape)
    power = None

    def kernel_for(atoms: np.ndarray) -> np.ndarray:
        nonlocal power
        columns = arrays.cast(atoms.T, single=False)
        quadratic = DenseQuadratic(columns @ columns.conj().T, shape)
        inner = Run("learn_kernel", 1000, 1e-5, None, False)
        power = minimise(quadratic, inner, real=real, start=power)[0]
        return draw.mix_gaussian_kernel(np.sqrt(power) * draw.phases, random_fraction)

    with run, serial_blas():
        while run.active:
            phi = CirculantOperator(space, kernel_for(atoms), mask, normalize=True).block_matrix()
            # Stacking sqrt(alpha) I on Phi is the same as measuring errors through this factor.
            metric = alpha * np.eye(signals.shape[1]) + phi.T @ phi.conj()
            metric = arrays.cast(metric, complex_=arrays.is_complex(signals))
            factor = np.linalg.cholesky(metric).astype(signals.dtype)
            stacked = unit_rows(atoms @ factor)[0]
            residual = ksvd_round(arrays.product(signals, factor), stacked, training.sparsity, rng)
            atoms = unit_rows(stacked @ np.linalg.inv(factor))[0]
            run.step(atoms.reshape(training.shape).copy, training.rmse(residual))
            run.converged = run.stalled(10)
        kernel = arrays.cast(kernel_for(atoms), single=arrays.is_single(signals))
    atoms = atoms.reshape(training.shape)
    return CoupledResult(atoms=atoms, kernel=kernel, mask=mask, **run.summary())
