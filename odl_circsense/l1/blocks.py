"""Small operators, and batches of them, as dense matrices."""

import itertools
import math
from functools import cached_property
from operator import mul

import numpy as np

from ..core import arrays
from ..core.arrays import Array
from ..core.threads import serial_blas
from ..operators.base import ArrayOperator, RowMap
from ..operators.foreign import probe
from ..solvers.homotopy import Path, follow_path

_ENTRIES = 2**18
_ROWS = 256
_PATH_COLUMNS = 2048


class Block(ArrayOperator):
    """One dense matrix for each item of a batch, between the spaces of another operator."""

    def __init__(self, model: ArrayOperator, matrix: np.ndarray) -> None:
        super().__init__(model.domain, model.range)
        self.matrix, self._rows = matrix, RowMap(matrix)

    def apply(self, x: Array) -> Array:
        return self._rows.apply(x.reshape(-1, self.matrix.shape[1])).reshape(self.target.shape)

    def apply_transpose(self, y: Array) -> Array:
        x = self._rows.apply_transpose(y.reshape(-1, len(self.matrix))).reshape(self.source.shape)
        return arrays.cast(x, complex_=self.source.is_complex)

    @cached_property
    def whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix that makes the rows orthonormal, and the norms of its own orthogonal rows."""
        values, vectors = np.linalg.eigh(self.matrix @ self.matrix.conj().T)
        gains = np.maximum(values, 1e-8 * values[-1] or 1.0) ** -0.5
        return gains[:, None] * vectors.conj().T, gains

    @cached_property
    def _real_atoms(self) -> np.ndarray:
        """The columns as rows, with real and imaginary parts side by side."""
        return arrays.cast(self.matrix.T, single=False, complex_=self.target.is_complex).view(float)

    @cached_property
    def _gram(self) -> np.ndarray:
        with serial_blas():
            return self._real_atoms @ self._real_atoms.T

    def exact_l1(
        self, data: Array, weight: np.ndarray, max_steps: int, *, exact: bool
    ) -> Path | None:
        """Follow the path of solutions, if unknowns are real and all items share their weights.

        It ends at ``weight``, or for ``exact`` data at zero.
        """
        if self.source.is_complex or self.matrix.shape[1] > _PATH_COLUMNS:
            return None
        atoms, gram, level, stretch = (
            self._real_atoms,
            self._gram,
            float(weight.max() if weight.ndim else weight),
            None,
        )
        if weight.ndim and level:
            weights = np.broadcast_to(weight, self.source.shape).reshape(-1, len(atoms))
            if weight.min() == 0 or np.ptp(weights, axis=0).any():
                return None
            stretch = level / weights[0]
            atoms, gram = atoms * stretch[:, None], gram * np.outer(stretch, stretch)
        data = arrays.to_numpy(data).astype(complex if self.target.is_complex else float, order="C")
        rows = data.reshape(-1, len(self.matrix)).view(float)
        steps = min(max_steps, 20 * atoms.shape[1])
        path = follow_path(atoms, gram, rows, 0.0 if exact else level, steps)
        solutions = path.solutions if stretch is None else path.solutions * stretch
        duals = path.duals.view(data.dtype).reshape(self.target.shape)
        objective = path.objective * (level if exact else 1)
        return Path(solutions.reshape(self.source.shape), duals, objective, path.error)


def _read(operator: ArrayOperator, batch: int) -> np.ndarray:
    """Return the matrix for one item; each call of the transpose reads a row from every item."""
    rows = operator.target.size // batch
    units = np.eye(-(-rows // batch) * batch, rows).reshape(-1, *operator.target.shape)

    def read(factor: complex) -> np.ndarray:
        parts = [operator.apply_transpose(factor * unit).reshape(batch, -1) for unit in units]
        return np.concatenate(parts)[:rows]

    if not operator.target.is_complex:
        return read(1.0)
    return read(1 + 0j).conj() if operator.source.is_complex else read(1 + 0j) + 1j * read(1j)


def small_block(operator: ArrayOperator) -> Block | None:
    """Recognise an operator that is a small matrix, or the same one for each item of a batch."""
    source, target = operator.source, operator.target
    if source.is_complex and not target.is_complex:
        return None
    for batch in sorted({math.prod(target.shape[:-1]), 1}, reverse=True):
        rows, columns = target.size // batch, source.size // batch
        aligned = batch == 1 or batch in itertools.accumulate(source.shape, mul)
        if not aligned or rows > _ROWS or rows * columns > _ENTRIES:
            continue
        block = Block(operator, _read(operator, batch))
        x = arrays.cast(probe(source, np.random.default_rng(0)), single=False)
        exact, tolerance = operator.apply(x), 1e-5 if source.is_single else 1e-11
        if arrays.norm(block.apply(x) - exact) <= tolerance * arrays.norm(exact):
            return block
    return None
