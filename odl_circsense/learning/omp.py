"""Orthogonal matching pursuit for many signals at once."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..core import arrays, checks
from ..core.shrinkage import first_largest
from ..core.threads import THREADS, chunks, compiled, parallel_map, serial_blas

_CHUNK_ENTRIES = 2**18
_BLOCK_ENTRIES = 2**15  # correlations that stay in the cache between the product and the pursuit


class Codes(NamedTuple):
    """For each signal, its atoms in the order chosen and their coefficients, padded with zeros."""

    atoms: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    def sparse(self, n_atoms: int) -> scipy.sparse.csr_array:
        used = np.arange(self.atoms.shape[1], dtype=np.int32) < self.counts[:, None]
        ends = np.zeros(len(used) + 1, np.int32 if used.size < 2**31 else np.int64)
        np.cumsum(self.counts, out=ends[1:])
        return scipy.sparse.csr_array(
            (self.values[used], self.atoms[used], ends), shape=(len(self.counts), n_atoms)
        )


@compiled
def _pursue(
    signals: np.ndarray,
    analysis: np.ndarray,
    gram: np.ndarray,
    tol: float,
    eps: float,
    sizes: np.ndarray,
    bits: np.ndarray,
    chosen: np.ndarray,
    values: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Code each signal by Gram-Schmidt on the rows of the Gram matrix.

    ``basis[s]`` holds the correlations of all atoms with the s-th orthonormalised chosen atom.
    An empty ``gram`` has its rows computed when they are needed. ``sizes`` is scratch space for
    squared correlations, and ``bits`` its view as integers.
    """
    n_atoms, sparsity = analysis.shape[1], chosen.shape[1]
    basis = np.empty((sparsity, n_atoms), signals.dtype)
    block = max(_BLOCK_ENTRIES // n_atoms, 16)
    for first in range(0, len(signals), block):
        correlations = np.dot(signals[first : first + block], analysis)
        for i in range(first, first + len(correlations)):
            left, code, atoms = correlations[i - first], values[i], chosen[i]
            energy = 0.0
            for j in range(signals.shape[1]):
                energy += (signals[i, j] * np.conj(signals[i, j])).real
            for k in range(n_atoms):
                sizes[k] = (left[k] * np.conj(left[k])).real
            floor, count = energy * (16 * eps) ** 2, 0
            # The energy left is a difference, which cannot tell of a tol near its rounding.
            blind = tol * tol <= 1e4 * eps * energy
            while count < sparsity and (blind or energy > tol * tol):
                best = first_largest(bits)
                pivot = 1.0
                for s in range(count):
                    pivot -= (basis[s, best] * np.conj(basis[s, best])).real
                if sizes[best] <= floor or pivot <= 16 * eps:
                    break  # nothing is left, or the atom depends on those chosen
                row = basis[count]
                row[best] = pivot**-0.5  # the round trip keeps single precision single
                scale = row[best]
                step = left[best] * scale
                code[count], atoms[count] = step, best
                energy -= (step * np.conj(step)).real
                count += 1
                if count == sparsity:  # of the last row, only this entry is read
                    row[best] = pivot**0.5
                    break
                source = gram[best] if len(gram) else np.dot(np.conj(analysis[:, best]), analysis)
                for s in range(0, count - 1, 2):  # two at a time halves the passes over the row
                    first_row, second_row = basis[s], basis[min(s + 1, count - 2)]
                    a, b = np.conj(first_row[best]), np.conj(second_row[best])
                    if s == count - 2:
                        b -= b
                    if s:
                        for k in range(n_atoms):
                            row[k] -= a * first_row[k] + b * second_row[k]
                    else:
                        for k in range(n_atoms):
                            row[k] = source[k] - a * first_row[k] - b * second_row[k]
                if count == 1:
                    for k in range(n_atoms):
                        row[k] = source[k]
                for k in range(n_atoms):
                    row[k] *= scale
                    left[k] -= step * row[k]
                    sizes[k] = (left[k] * np.conj(left[k])).real
            for s in range(count - 1, -1, -1):
                for t in range(s + 1, count):
                    code[s] -= np.conj(basis[s, atoms[t]]) * code[t]
                code[s] /= basis[s, atoms[s]].real
            counts[i] = count


def pursue(signals: np.ndarray, atoms: np.ndarray, sparsity: int, tol: float = 0.0) -> Codes:
    """Code the rows of ``signals`` with unit or zero rows of ``atoms`` of the same dtype."""
    count, n_atoms = len(signals), len(atoms)
    sparsity = min(sparsity, signals.shape[1])
    analysis = np.ascontiguousarray(atoms.conj().T)
    worthwhile = n_atoms <= min(checks.DENSE_LIMIT, 8 * count * sparsity)
    eps = float(np.finfo(signals.dtype).eps)
    codes = Codes(
        np.zeros((count, sparsity), np.int32),
        np.zeros((count, sparsity), signals.dtype),
        np.zeros(count, np.int32),
    )

    def work(part: slice) -> None:
        sizes = np.empty(n_atoms, signals.real.dtype)
        scratch = sizes, sizes.view(f"i{sizes.itemsize}")
        _pursue(
            signals[part], analysis, gram, tol, eps, *scratch, *(field[part] for field in codes)
        )

    with serial_blas():
        gram = atoms @ analysis if worthwhile else np.empty((0, 0), atoms.dtype)
        list(
            parallel_map(
                work, chunks(count, max(min(_CHUNK_ENTRIES // n_atoms, -(-count // THREADS)), 256))
            )
        )
    return codes


def unit_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows scaled to unit norm and the divisors; zero rows stay zero."""
    wide = arrays.cast(rows, single=False)
    norms = np.sqrt(np.vecdot(wide, wide).real)
    norms = np.where(norms > 0, norms, 1).astype(rows.real.dtype)
    return rows / norms[:, None], norms


def omp(
    signals: Any, atoms: Any, sparsity: int | None = None, *, tol: float | None = None
) -> scipy.sparse.csr_array:
    """Code signals sparsely by orthogonal matching pursuit.

    Parameters
    ----------
    signals : array of shape ``(n_signals, *patch_shape)``, or one signal
    atoms : array of shape ``(n_atoms, *patch_shape)``
        Of any norm; real or complex.
    sparsity : int, optional
        The largest number of atoms for one signal.
    tol : float, optional
        Stop once the norm (not its square) of a signal's residual is this small. At least one of
        ``sparsity`` and ``tol`` is needed.

    Returns
    -------
    scipy.sparse.csr_array
        Shape ``(n_signals, n_atoms)``; ``codes @ atoms`` approximates the flattened signals.

    Examples
    --------
    >>> omp([[0, 6, 1]], 2 * np.eye(3), 1).toarray().tolist()
    [[0.0, 3.0, 0.0]]
    """
    atoms = checks.array("atoms", atoms, min_ndim=2)
    signals = checks.array("signals", signals)
    n_atoms, size = len(atoms), atoms[0].size
    flat_match = signals.ndim > 1 and signals[0].size == size and 2 in (signals.ndim, atoms.ndim)
    if atoms.shape[1:] not in (signals.shape, signals.shape[1:]) and not flat_match:
        raise ValueError(
            f"signals must have shape (n_signals, {', '.join(map(str, atoms.shape[1:]))}) to match "
            f"atoms of shape {atoms.shape}, got {signals.shape}; both run along the first axis"
        )
    if sparsity is None and tol is None:
        raise ValueError("sparsity or tol must be given, got neither")
    if sparsity is None:
        sparsity = n_atoms
    sparsity = checks.integer("sparsity", sparsity, 1, n_atoms, "the number of atoms")
    tol = 0.0 if tol is None else checks.number("tol", tol)
    given = np.result_type(signals, atoms)
    dtype = np.result_type(given, float) if tol else given  # single energies are too coarse
    units, norms = unit_rows(atoms.reshape(n_atoms, size).astype(dtype, copy=False))
    rows = signals.reshape(-1, size).astype(dtype, copy=False)
    codes = pursue(rows, units, sparsity, tol).sparse(n_atoms)
    codes.data /= norms.take(codes.indices)
    codes.data = codes.data.astype(given, copy=False)
    codes.sort_indices()
    return codes
