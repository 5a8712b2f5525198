"""Doubly sparse transforms of the patches of an image."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import odl
import scipy.sparse

from ..core import arrays, checks, spaces
from ..core.arrays import Array, Constant, Scaling
from ..core.patches import PatchGrid
from ..core.shrinkage import keep_largest
from ..core.spaces import Element, Space
from .base import ArrayOperator, Inverse, RowMap, derived_property, differentiable
from .bases import basis_matrix
from .factored import FactoredRowMap, build_factored_map
from .parameter import Parameter, check_constant, read_parameter
from .patchwise import PatchwiseOperator, nearly_constant


def read_square_matrix(name: str, matrix: Any, size: int, *, real: bool = False) -> Parameter:
    """Validate a dense or sparse square matrix, and return it dense."""
    if scipy.sparse.issparse(matrix):
        if matrix.shape != (size, size):
            raise ValueError(f"{name} must have shape {(size, size)}, got {matrix.shape}")
        matrix = matrix.toarray()
    return read_parameter(name, matrix, shape=(size, size), real=real)


def _remove_mean_response(row_sums: np.ndarray, matrix: Array) -> Array:
    """Return ``matrix (I - s s^H / size)``, for the coefficients s of a patch of ones."""
    column = arrays.like(row_sums[:, None], matrix)
    result = matrix - arrays.product(matrix, column) * column.conj().T / len(column)
    if not arrays.is_tensor(result):  # rounding errors would cause slow subnormal numbers
        result[np.linalg.norm(result, axis=1) < 1e-6 * np.linalg.norm(matrix, axis=1)] = 0
    return result


class DoublySparseTransform(PatchwiseOperator):
    """Analyse each patch with ``W = B Phi``: a fixed basis, then a sparse matrix.

    Forward, ``c[position] = B Phi patch``, with shape ``(*batch, *positions, patch size)``. The
    adjoint adds ``Phi^H B^H c[position]`` into the image and divides by the weights of the space.
    Where the stride does not divide the image, the last patch lies flush with the border.

    On NumPy, large patches with a sparse B are applied in factored form: a fast basis transform,
    then a sparse product. Otherwise the dense product ``B Phi`` is faster, and is used. The choice
    follows from the patch size and the number of non-zero entries.

    Parameters
    ----------
    space : ODL tensor space
        The image space, real or complex, with any weighting.
    matrix : array or SciPy sparse matrix
        B, square, acting on the basis coefficients of a patch in C order. A tensor that requires
        gradients gets them for all of its entries, zeros included.
    patch_shape : int or sequence of int
        One integer is repeated on as many axes as the size of ``matrix`` calls for.
    basis : str or array
        ``"dct"``, ``"hadamard"``, an orthogonal PyWavelets wavelet such as ``"db2"``, or an
        orthonormal matrix whose rows are the basis vectors.
    stride : int or sequence of int, optional
        The distance between patches; by default the patch shape, which gives tiles.
    axes : int or sequence of int, optional
        The axes on which patches lie; by default the last ones. The others are a batch.

    Examples
    --------
    >>> transform = DoublySparseTransform(odl.rn((5, 6)), np.eye(4), (2, 2))
    >>> transform.range.shape
    (3, 3, 4)
    >>> image = np.arange(30.0).reshape(5, 6)
    >>> np.allclose(transform.inverse(transform(image)).asarray(), image)
    True
    """

    def __init__(
        self,
        space: Space,
        matrix: Any,
        patch_shape: int | Sequence[int],
        *,
        basis: Any = "dct",
        stride: int | Sequence[int] | None = None,
        axes: int | Sequence[int] | None = None,
    ) -> None:
        shape = tuple(spaces.checked("space", space).shape)
        sides = checks.sizes("patch_shape", patch_shape)
        if np.ndim(patch_shape) == 0:
            fitting = (
                d for d in range(len(shape), 0, -1) if np.shape(matrix)[:1] == (sides[0] ** d,)
            )
            sides *= next(fitting, len(shape)) if axes is None else np.size(axes)
        self.grid = PatchGrid(shape, sides, stride, axes)
        check_constant("basis", basis)
        phi = basis_matrix(basis, sides)
        self._basis_matrix = Constant(phi)
        self._basis = basis if isinstance(basis, str) else arrays.frozen(phi)
        self._parameter = read_square_matrix("matrix", matrix, len(phi)).cast_to(space)
        complex_ = space.is_complex or any(map(arrays.is_complex, (self._parameter.values, phi)))
        counts = (*self.grid.counts, len(phi))
        super().__init__(space, spaces.unweighted(space, counts, complex_=complex_))

    def _build_matrix(self, values: Array) -> Array:
        values = arrays.cast(values, single=False)
        return arrays.product(values, self._basis_matrix.like(values))

    @derived_property
    def _factored_rows(self) -> FactoredRowMap | None:
        matrix, phi = self._parameter.values, self._basis_matrix.values
        return build_factored_map(matrix, self._basis, phi, self.patch_shape)

    @property
    def matrix(self) -> scipy.sparse.csr_array:
        """A copy of B."""
        return scipy.sparse.csr_array(self._parameter.values)

    @property
    def basis(self) -> str | np.ndarray:
        """The name of Phi, or the matrix that was given."""
        return self._basis

    @property
    def mean_coefficients(self) -> np.ndarray:
        """Which rows of W are nearly constant."""
        return nearly_constant(self.rows.matrix)

    def without_means(self) -> DoublySparseTransform:
        """Return the transform of the patches less their means, for an l1 norm that spares them.

        Examples
        --------
        >>> transform = DoublySparseTransform(odl.rn(2), np.eye(2), 2, basis=np.eye(2))
        >>> transform.without_means()([3, 5]).asarray().tolist()
        [[-1.0, 1.0]]
        """
        row_sums = self._basis_matrix.values.sum(axis=1)
        row_sums[np.abs(row_sums) < 1e-10] = 0  # keeps B sparse
        matrix = self._parameter.map(partial(_remove_mean_response, row_sums))
        options: dict[str, Any] = {"basis": self._basis, "stride": self.stride, "axes": self.axes}
        return DoublySparseTransform(self.domain, matrix, self.patch_shape, **options)

    @differentiable
    def apply(self, x: Array) -> Array:
        if isinstance(x, np.ndarray) and self._factored_rows is not None:
            return self._factored_rows.apply(self.grid.cut(x)).reshape(self.target.shape)
        return self.grid.analyse(x, self.rows.factor(x)).reshape(self.target.shape)

    @differentiable
    def apply_transpose(self, y: Array) -> Array:
        rows = y.reshape(-1, y.shape[-1])
        if isinstance(y, np.ndarray) and self._factored_rows is not None:
            image = self.grid.add(self._factored_rows.apply(rows, transpose=True))
        else:
            image = self.grid.synthesise(rows, self.rows.factor(y, transpose=True))
        return arrays.in_field(image, self.source.is_complex)

    def matrix_norm(self) -> float:
        return self.rows.norm() * math.sqrt(self.grid.coverage.max())

    @cached_property
    def inverse(self) -> ArrayOperator:
        """Invert W on each patch and average the overlaps, so that ``inverse(self(x)) == x``."""
        self.inverse_rows  # noqa: B018  (raises if B is singular)
        return Inverse(self)

    @derived_property
    def inverse_rows(self) -> RowMap:
        matrix = self.rows.matrix
        condition = np.linalg.cond(arrays.to_numpy(matrix))
        if not condition < 0.1 / np.finfo(self.domain.dtype_identifier).eps:
            raise odl.OpNotImplementedError(
                f"matrix must be invertible for this, got the condition number {condition:.2g}"
            )
        return RowMap(arrays.namespace(matrix).linalg.inv(matrix))

    @cached_property
    def _average(self) -> Scaling:
        coverage = self.grid.coverage
        return Scaling(1 / coverage if coverage.max() > 1 else 1.0)

    @differentiable
    def solve(self, y: Array) -> Array:
        rows = y.reshape(-1, y.shape[-1])
        return self._average(self.grid.synthesise(rows, self.inverse_rows.factor(y)))

    @differentiable
    def solve_transpose(self, x: Array) -> Array:
        rows = self.grid.analyse(self._average(x), self.inverse_rows.factor(x, transpose=True))
        return rows.reshape(self.target.shape)

    def solve_norm(self) -> float:
        return self.inverse_rows.norm() / math.sqrt(self.grid.coverage.min())

    def approximate(self, image: Any, sparsity: int) -> Element:
        """Rebuild an image from the ``sparsity`` largest coefficients of each patch.

        The mean of each patch is removed first and restored afterwards, and is not counted.
        """
        size = len(self.grid.offsets)
        sparsity = checks.integer("sparsity", sparsity, 0, size, "the patch size")
        coefficients, means = self.centred(self.source.read("image", image))
        return self.source.wrap(self.rebuilt(keep_largest(coefficients, sparsity), means))

    def centred(self, x: Array) -> tuple[Array, Array]:
        """Return the coefficients of the patches without their means, and the means."""
        patches = self.grid.cut(x)
        means = arrays.namespace(patches).mean(patches, axis=-1, keepdims=True)
        patches -= means
        return self.rows.apply(patches), means

    def rebuilt(self, coefficients: Array, means: Array, weights: Array = None) -> Array:
        """Undo `centred`. Overlapping patches are averaged, with one weight for each if given."""
        patches = self.inverse_rows.apply(coefficients) + means
        if weights is None:
            image = self._average(self.grid.add(patches))
        else:
            spread = weights + arrays.zeros(patches.shape, weights)
            image = self.grid.add(patches * weights) / self.grid.add(spread)
        return arrays.cast(image, complex_=self.source.is_complex)
