"""A patch dictionary as an operator on whole images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import spaces
from ..core.arrays import Array
from ..core.patches import PatchGrid
from ..core.spaces import Space
from .base import differentiable
from .parameter import read_parameter
from .patchwise import PatchwiseOperator, nearly_constant


class PatchDictionary(PatchwiseOperator):
    """Synthesise an image from coefficients of patch-sized atoms.

    Forward, each patch position adds ``sum_k c[position, k] atoms[k]`` to the image. The adjoint
    correlates each patch of the weighted image with the conjugate atoms. The coefficients have
    the shape ``(*batch, *positions, n_atoms)``.

    On an axis that tiles do not divide, the border tiles use the last rows or columns of the atoms.
    On an axis with overlap, patches are summed, and the last one lies flush with the border.

    Parameters
    ----------
    space : ODL tensor space
        The image space, which is the range of the operator. Complex atoms need a complex space.
    atoms : array of shape ``(n_atoms, *patch_shape)``
        It may be a tensor that requires gradients.
    stride : int or sequence of int, optional
        The distance between patches; by default the patch shape, which gives tiles.
    axes : int or sequence of int, optional
        The axes on which patches lie; by default the last ones. The others are a batch.

    Examples
    --------
    >>> import odl
    >>> dictionary = PatchDictionary(odl.rn(5), [[1, 2], [1, -1]])
    >>> dictionary([[1, 0], [0, 1], [1, 0]]).asarray().tolist()
    [1.0, 2.0, 1.0, -1.0, 2.0]
    """

    def __init__(
        self,
        space: Space,
        atoms: Any,
        *,
        stride: int | Sequence[int] | None = None,
        axes: int | Sequence[int] | None = None,
    ) -> None:
        shape = tuple(spaces.checked("space", space).shape)
        name = "atoms" if space.is_complex else "atoms (the space is real)"
        self._parameter = read_parameter(name, atoms, min_ndim=2, real=space.is_real).cast_to(space)
        count, *patch_shape = self._parameter.shape
        self.grid = PatchGrid(shape, tuple(patch_shape), stride, axes, "atoms")
        domain = spaces.unweighted(space, (*self.grid.counts, count), complex_=space.is_complex)
        super().__init__(domain, space)

    @property
    def atoms(self) -> np.ndarray:
        """The atoms, read-only."""
        return self._parameter.values

    def _build_matrix(self, atoms: Array) -> Array:
        return atoms.reshape(len(atoms), -1).T

    @property
    def is_tiled(self) -> bool:
        """Whether no two patches overlap."""
        return self.grid.stride == self.grid.patch_shape

    @property
    def mean_coefficients(self) -> np.ndarray:
        """Which atoms are nearly constant."""
        return nearly_constant(self.rows.matrix.T)

    @differentiable
    def apply(self, x: Array) -> Array:
        return self.grid.synthesise(x.reshape(-1, x.shape[-1]), self.rows.factor(x), trim=True)

    @differentiable
    def apply_transpose(self, y: Array) -> Array:
        rows = self.grid.analyse(y, self.rows.factor(y, transpose=True), trim=True)
        return rows.reshape(self.source.shape)

    def matrix_norm(self) -> float:
        return self.rows.norm() * (1.0 if self.is_tiled else math.sqrt(self.grid.coverage.max()))
