"""What solvers learn about an operator before they start: its norm, and how to whiten it."""

import math
from typing import Any

import numpy as np
import scipy.sparse.linalg

from ..core import arrays
from ..core.arrays import Array
from .algebra import Chain, unscaled
from .base import ArrayOperator, RowMap
from .bases import dct_matrix
from .foreign import Foreign, probe

_ROW_PROBES = 32
_UNEVEN_ROWS = 300.0  # a ratio of squared norms that chance does not reach with these probes


def estimate_norm(operator: ArrayOperator, *, single: bool, steps: int = 20) -> float:
    """Estimate the spectral norm from above, by about ``steps`` Lanczos steps."""
    start = arrays.cast(probe(operator.source, np.random.default_rng(0)), single=single)
    real = start.real.dtype

    def gram(flat: np.ndarray) -> np.ndarray:
        """Real and imaginary parts stand side by side, since the operator may be real-linear."""
        x = np.ascontiguousarray(flat, real).ravel().view(start.dtype).reshape(start.shape)
        return np.array(operator.apply_transpose(operator.apply(x)), x.dtype).ravel().view(real)

    first = gram(start.ravel().view(real))
    if not first.any():
        return 0.0
    first /= arrays.norm(first.astype(float))
    second = gram(first)
    largest = arrays.inner(first, second)
    if arrays.norm(second - largest * first) > 1e-4 * largest:  # else the spectrum is flat
        square: Any = scipy.sparse.linalg.LinearOperator((first.size,) * 2, gram, dtype=real)
        options = {"v0": second, "ncv": min(steps, first.size), "tol": 1 / steps}
        largest = scipy.sparse.linalg.eigsh(square, 1, return_eigenvectors=False, **options)[0]
    return 1.02 * math.sqrt(max(largest, 0))


def typical_gain(operator: ArrayOperator) -> float:
    """Estimate the root mean square of the norms of the rows, from one call."""
    x = arrays.cast(probe(operator.source, np.random.default_rng(0)), single=False)
    return (
        arrays.norm(operator.apply(x)) / arrays.norm(x) * math.sqrt(x.size / operator.target.size)
    )


def plain_gain(operator: ArrayOperator) -> float:
    """Return one, or a power of two that brings an operator of extreme size near to one."""
    gain = typical_gain(operator)
    return 1.0 if gain == 0 or 2**-10 < gain < 2**10 else 2.0 ** -round(math.log2(gain))


def row_gains(operator: ArrayOperator) -> float | np.ndarray:
    """Return factors that even out the rows of a constraint, or `plain_gain` if they are even."""
    rng, squares = np.random.default_rng(0), np.zeros(operator.target.shape)
    if ray_geometry(operator) is None:  # whose short rays are left to the ramp filter
        for count in range(1, _ROW_PROBES + 1):
            x = arrays.cast(probe(operator.source, rng), single=False)
            squares += np.abs(operator.apply(x)) ** 2 / _ROW_PROBES
            # Rows that are zero but for rounding must stay so.
            seen = squares > (1e-12 if operator.source.is_single else 1e-26) * squares.max()
            if count % 8 == 0 and squares.max() <= _UNEVEN_ROWS * squares[seen].min(initial=np.inf):
                break
        else:
            return np.where(seen, squares, squares.max()) ** -0.5
    return plain_gain(operator)


class Whitening(ArrayOperator):
    """A unitary matrix along one axis of the data, then one gain for each entry on that axis."""

    def __init__(
        self, model: ArrayOperator, axis: int, unitary: np.ndarray, gains: np.ndarray
    ) -> None:
        super().__init__(model.range, model.range)
        self._axis, self._rows = axis, RowMap(gains[:, None] * unitary)
        self.gains = gains.reshape(-1, *[1] * (-1 - axis))

    def _along(self, function: Any, x: Array) -> Array:
        xp = arrays.namespace(x)
        return xp.moveaxis(function(xp.moveaxis(x, self._axis, -1)), -1, self._axis)

    def apply(self, x: Array) -> Array:
        return self._along(self._rows.apply, x)

    def apply_transpose(self, y: Array) -> Array:
        return self._along(self._rows.apply_transpose, y)


def ray_geometry(operator: ArrayOperator) -> Any:
    """Return the geometry if the data are those of one of ODL's ray transforms, else None."""
    while isinstance(operator := unscaled(operator)[0], Chain):
        operator = operator.left
    geometry = (
        getattr(operator.operator, "geometry", None) if isinstance(operator, Foreign) else None
    )
    if geometry is None or geometry.partition.shape != operator.target.shape:
        return None
    return geometry if geometry.motion_partition.ndim == 1 else None


def ramp_whitening(operator: ArrayOperator) -> Whitening | None:
    """Return the root of a ramp filter along the detector, if the operator is a ray transform.

    The ramp stops rising at the frequency where neighbouring views no longer overlap in Fourier
    space; above it, each view is on its own and needs no filter.
    """
    geometry = ray_geometry(operator)
    if geometry is None:
        return None
    views, width = operator.target.shape[:2]
    spacing = min(float(geometry.motion_partition.extent[0]), math.pi) / views
    cycles = np.hypot(np.arange(width) / 2, 0.4)  # for each detector width
    gains = np.sqrt(np.minimum(cycles * max(spacing, 1e-6) / 1.4, 1))
    return Whitening(
        operator, 1 - len(operator.target.shape), dct_matrix(width), gains / gains.max()
    )
