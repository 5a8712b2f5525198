"""Dictionary learning by K-SVD."""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from ..core import arrays, checks
from ..core.arrays import Shape
from ..core.iteration import Callback, Result, Run, Seed
from ..core.threads import compiled, parallel_for, serial_blas
from .omp import pursue, unit_rows

_DUPLICATE = 0.99
_SINGLE_ERROR = 1e-3  # of the peak; while the error is larger, single precision is enough


@dataclass(frozen=True, kw_only=True, eq=False)
class DictionaryResult(Result):
    """What `learn_dictionary` returns; ``history`` is the RMSE of the patches after each round.

    Attributes
    ----------
    atoms : numpy.ndarray
        Shape ``(n_atoms, *patch_shape)``, each of unit norm.
    """

    atoms: np.ndarray = field(repr=False)


@compiled
def _subtract(
    signals: np.ndarray, atoms: np.ndarray, chosen: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(signals)):
        for j in range(signals.shape[1]):
            out[i, j] = signals[i, j]
        for s in range(chosen.shape[1]):
            value, k = values[i, s], chosen[i, s]
            for j in range(signals.shape[1]):
                out[i, j] -= value * atoms[k, j]


@compiled
def _by_atom(
    chosen: np.ndarray, values: np.ndarray, counts: np.ndarray, n_atoms: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort codes by atom: return where each atom's entries end, their signals and their values."""
    ends = np.zeros(n_atoms + 2, np.intp)
    for i in range(len(counts)):
        for s in range(counts[i]):
            ends[chosen[i, s] + 2] += 1
    for k in range(n_atoms):
        ends[k + 2] += ends[k + 1]
    users, sorted_values = np.empty(ends[-1], np.intp), np.empty(ends[-1], values.dtype)
    for i in range(len(counts)):
        for s in range(counts[i]):
            place = ends[chosen[i, s] + 1]
            users[place], sorted_values[place] = i, values[i, s]
            ends[chosen[i, s] + 1] += 1
    return ends[:-1], users, sorted_values


@compiled
def _refit(
    residual: np.ndarray, atoms: np.ndarray, ends: np.ndarray, users: np.ndarray, values: np.ndarray
) -> None:
    """Refit each atom and its coefficients by one power step on the error it has to explain."""
    size = atoms.shape[1]
    new = np.empty(size, atoms.dtype)
    for k in range(len(atoms)):
        old = atoms[k]
        energy = 0.0
        new[:] = 0
        for n in range(ends[k], ends[k + 1]):
            i, value = users[n], np.conj(values[n])
            energy += (value * values[n]).real
            for j in range(size):
                new[j] += value * residual[i, j]
        length = 0.0
        for j in range(size):
            new[j] += energy * old[j]
            length += (new[j] * np.conj(new[j])).real
        if length == 0:
            continue
        overlap = values[ends[k]] - values[ends[k]]
        for j in range(size):
            new[j] *= length**-0.5
            overlap += old[j] * np.conj(new[j])
        for n in range(ends[k], ends[k + 1]):
            i, before = users[n], values[n]
            after = before * overlap
            for j in range(size):
                after += residual[i, j] * np.conj(new[j])
            for j in range(size):
                residual[i, j] += before * old[j] - after * new[j]
        for j in range(size):
            old[j] = new[j]


def ksvd_round(
    signals: np.ndarray, atoms: np.ndarray, sparsity: int, rng: np.random.Generator
) -> np.ndarray:
    """Code the signals, refit the unit ``atoms`` in place, and return the residuals."""
    codes = pursue(signals, atoms, sparsity)
    residual = np.empty_like(signals)
    parallel_for(
        lambda part: _subtract(
            signals[part], atoms, codes.atoms[part], codes.values[part], residual[part]
        ),
        len(signals),
        2000,
    )
    ends, users, values = _by_atom(*codes, len(atoms))
    _refit(residual, atoms, ends, users, values)
    # A lone atom has to match a whole signal before that signal takes it.
    _replace_idle(atoms, np.diff(ends), residual, signals if sparsity == 1 else residual, rng)
    return residual


def _replace_idle(
    atoms: np.ndarray,
    uses: np.ndarray,
    residual: np.ndarray,
    source: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Turn unused and duplicate atoms into the rows of ``source`` for badly coded signals."""
    order = np.argsort(-uses, stable=True)
    ranked = atoms[order]
    # Each atom is close to itself; it is a duplicate if a busier one comes first.
    first = (np.abs(ranked @ np.ascontiguousarray(ranked.conj().T)) > _DUPLICATE).argmax(axis=1)
    idle = order[(first < np.arange(len(order))) | (uses[order] == 0)]
    if idle.size:
        errors = np.einsum("ij,ij->i", residual, residual.conj()).real
        count = min(4 * idle.size, len(errors))
        worst = np.sort(np.argpartition(errors, -count)[-count:])
        worst = worst[errors[worst] > np.finfo(errors.dtype).eps]  # signals have a peak of one
        picked = rng.permutation(worst)[: idle.size]
        atoms[idle[: picked.size]] = unit_rows(source[picked])[0]


def overcomplete_dct(patch_shape: Shape, n_atoms: int) -> np.ndarray:
    """Return separable cosines as unit rows: one constant, and the others with zero mean."""
    growth = max(n_atoms / math.prod(patch_shape), 1) ** (
        1 / max(sum(p > 1 for p in patch_shape), 1)
    )
    factors, frequencies = [], []
    for side in patch_shape:
        count = math.ceil(side * growth - 1e-9) if side > 1 else 1
        frequencies.append(np.arange(count) / count)
        cosines = np.cos(np.pi * np.outer(frequencies[-1], np.arange(side) + 0.25))
        cosines[1:] -= cosines[1:].mean(axis=1, keepdims=True)
        factors.append(cosines)
    lowest = np.argsort(reduce(np.add.outer, frequencies), axis=None, stable=True)
    places = np.unravel_index(np.resize(lowest, n_atoms), [len(f) for f in frequencies])
    atoms = np.ones((n_atoms, 1))
    for cosines, place in zip(factors, places, strict=True):
        atoms = (atoms[:, :, None] * cosines[place][:, None, :]).reshape(n_atoms, -1)
    return unit_rows(atoms)[0]


@dataclass(frozen=True)
class Training:
    """Validated arguments of a dictionary learner, with patches as rows of peak one."""

    signals: np.ndarray
    atoms: np.ndarray
    sparsity: int
    peak: float
    shape: Shape

    @classmethod
    def read(cls, patches: Any, n_atoms: int, sparsity: int, init: Any) -> Training:
        patches = checks.array("patches", patches, min_ndim=2)
        n_atoms = checks.integer("n_atoms", n_atoms, 1, 4 * checks.DENSE_LIMIT)
        sparsity = checks.integer("sparsity", sparsity, 1, n_atoms, "the number of atoms")
        shape = (n_atoms, *patches.shape[1:])
        atoms = np.zeros((n_atoms, patches[0].size))
        if init is not None:
            given = checks.array("init", getattr(init, "atoms", init), shape=shape)
            atoms = unit_rows(given.reshape(n_atoms, -1))[0]
        if (missing := ~atoms.any(axis=1)).any():
            atoms[missing] = overcomplete_dct(shape[1:], n_atoms)[missing]
        complex_ = arrays.is_complex(patches) or arrays.is_complex(atoms)
        peak = float(np.abs(patches).max()) or 1.0
        signals = arrays.cast(patches.reshape(len(patches), -1) / peak, complex_=complex_)
        return cls(signals, atoms.astype(signals.dtype, order="C"), sparsity, peak, shape)

    def rmse(self, residual: np.ndarray) -> float:
        return self.peak * arrays.norm(residual) / math.sqrt(residual.size)


def learn_dictionary(
    patches: Any,
    n_atoms: int,
    sparsity: int,
    *,
    init: Any = None,
    rng: Seed = None,
    maxiter: int = 100,
    tol: float = 5e-4,
    callback: Callback = None,
    progress: bool | None = None,
) -> DictionaryResult:
    """Learn a dictionary in which patches are sparse, by K-SVD.

    Each round codes the patches with `omp`, refits every atom with one power step, and replaces
    unused and duplicate atoms by the residuals of badly coded patches.

    Parameters
    ----------
    patches : array of shape ``(count, *patch_shape)``
        Real or complex. Leave their means in.
    n_atoms : int
    sparsity : int
        The number of atoms for each patch.
    init : array or result, optional
        Atoms to start from, or an earlier result to resume. The default is an overcomplete DCT,
        whose one constant atom makes `learn_kernel` measure the mean of an image well.
    rng : seed or generator, optional
    maxiter, tol
        Stop once five rounds have lowered the error by less than ``tol`` each, relatively.
    callback : callable, optional
        Gets a copy of the atoms after each round.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.

    Examples
    --------
    >>> patches = np.random.default_rng(0).standard_normal((200, 4, 4))
    >>> learn_dictionary(patches, 20, 3, rng=0).atoms.shape
    (20, 4, 4)
    """
    run = Run("learn_dictionary", maxiter, tol, callback, progress)
    training = Training.read(patches, n_atoms, sparsity, init)
    rng = np.random.default_rng(rng)
    atoms = training.atoms.reshape(training.shape)
    signals = arrays.cast(training.signals, single=True)
    with run, serial_blas():
        while run.active:
            working = training.atoms.astype(signals.dtype)
            error = training.rmse(ksvd_round(signals, working, training.sparsity, rng))
            if error < _SINGLE_ERROR * training.peak and signals.dtype != atoms.dtype:
                signals = training.signals  # rounding would show, so the round is done again
                continue
            training.atoms[...] = unit_rows(working.astype(atoms.dtype))[0]
            run.step(atoms.copy, error)
            run.converged = run.stalled(5)
    return DictionaryResult(atoms=atoms, **run.summary())
