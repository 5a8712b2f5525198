"""The product ``B Phi``, applied as a fast basis transform and a sparse matrix."""

import numpy as np
import scipy.fft
import scipy.sparse

from ..core import arrays
from ..core.arrays import Constant, Shape
from ..core.threads import chunks, compiled, parallel_map
from .bases import SEPARABLE_BASES

_CHUNK_PATCHES = 64
_MAX_DCT_MATRIX_SIZE = 128  # on longer axes the FFT-based DCT is faster

# Measured costs, in multiplications of the dense product.
_NONZERO_COST = 4
_ENTRY_COST = 100  # the passes over memory, for each entry of a patch
_AXIS_MULTIPLICATION_COST = 2


@compiled
def _multiply_csr(
    row_starts: np.ndarray, indices: np.ndarray, values: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    """Add the product of a CSR matrix and ``x`` to ``out``; vectorised over the columns of x."""
    for row in range(len(out)):
        total, start, stop = out[row], row_starts[row], row_starts[row + 1]
        unrolled_stop = stop - (stop - start) % 4
        for entry in range(start, unrolled_stop, 4):  # four entries share one store
            a, b, c, d = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
            i, j, k, m = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
            for n in range(len(total)):
                total[n] += a * x[i, n] + b * x[j, n] + c * x[k, n] + d * x[m, n]
        for entry in range(unrolled_stop, stop):
            a, i = values[entry], indices[entry]
            for n in range(len(total)):
                total[n] += a * x[i, n]


class _SparseMatrix:
    """A square CSR matrix that follows the precision of its argument."""

    def __init__(self, matrix: np.ndarray) -> None:
        csr = scipy.sparse.csr_array(matrix)
        self._row_starts, self._indices, self._values = csr.indptr, csr.indices, Constant(csr.data)

    def multiply(self, columns: np.ndarray) -> np.ndarray:
        values = self._values.like(columns)
        columns = np.ascontiguousarray(columns, np.result_type(values, columns))
        out = np.zeros_like(columns)
        # A real matrix treats real and imaginary parts as separate columns.
        views = columns.view(values.dtype), out.view(values.dtype)
        _multiply_csr(self._row_starts, self._indices, values, *views)
        return out


class FactoredRowMap:
    """``B Phi`` on the rows of a NumPy array, for Phi that is separable or sparse.

    ``axis_matrices`` are the Kronecker factors of a separable Phi, with None for a DCT by FFT.
    ``sparse_factors`` are applied after them, in order.
    """

    def __init__(
        self,
        patch_shape: Shape,
        axis_matrices: list[np.ndarray | None],
        sparse_factors: list[np.ndarray],
    ) -> None:
        pairs = zip(patch_shape, axis_matrices, strict=False)
        self._axes = [
            (size, None if matrix is None else Constant(matrix)) for size, matrix in pairs
        ]
        self._forward = [_SparseMatrix(factor) for factor in sparse_factors]
        self._backward = [_SparseMatrix(factor.conj().T) for factor in sparse_factors[::-1]]
        self._is_complex = any(map(arrays.is_complex, sparse_factors))

    def _apply_chunk(self, rows: np.ndarray) -> np.ndarray:
        # Each product moves the last axis to the front, so the patches end up as columns.
        x = rows if self._axes else rows.T
        for size, matrix in self._axes[::-1]:
            x = x.reshape(-1, size).T
            x = scipy.fft.dct(x, axis=0, norm="ortho") if matrix is None else matrix.like(x) @ x
        x = x.reshape(-1, len(rows))
        for factor in self._forward:
            x = factor.multiply(x)
        return x.T

    def _apply_transpose_chunk(self, rows: np.ndarray) -> np.ndarray:
        x = rows.T
        for factor in self._backward:
            x = factor.multiply(x)
        for size, matrix in self._axes:
            x = x.reshape(size, -1).T
            x = scipy.fft.idct(x, axis=1, norm="ortho") if matrix is None else x @ matrix.like(x)
        return x.reshape(rows.shape) if self._axes else x.T

    def apply(self, rows: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """Apply the matrix, or its conjugate transpose, to each row of a 2D array."""
        function = self._apply_transpose_chunk if transpose else self._apply_chunk
        out = np.empty(rows.shape, np.result_type(rows, 1j if self._is_complex else 1.0))

        def fill_chunk(part: slice) -> None:
            out[part] = function(rows[part])

        list(parallel_map(fill_chunk, chunks(len(rows), _CHUNK_PATCHES)))
        return out


def build_factored_map(
    matrix: np.ndarray, basis: str | np.ndarray, phi: np.ndarray, patch_shape: Shape
) -> FactoredRowMap | None:
    """Return ``matrix @ phi`` in factored form if that is faster than the dense product."""
    size, axis_matrices, sparse_factors = len(matrix), [], [matrix]
    cost = _ENTRY_COST * size
    if isinstance(basis, str) and basis in SEPARABLE_BASES:
        for side in patch_shape:
            uses_fft = basis == "dct" and side > _MAX_DCT_MATRIX_SIZE
            axis_matrices.append(None if uses_fft else SEPARABLE_BASES[basis](side))
            cost += _AXIS_MULTIPLICATION_COST * size * (_MAX_DCT_MATRIX_SIZE if uses_fft else side)
    else:
        sparse_factors.insert(0, phi)
    cost += _NONZERO_COST * sum(map(np.count_nonzero, sparse_factors))
    return FactoredRowMap(patch_shape, axis_matrices, sparse_factors) if cost < size**2 else None
