"""The few array operations in which NumPy and PyTorch differ."""

from collections.abc import Sequence
from typing import Any

import array_api_compat
import numpy as np

from .threads import blas_is_serial, compiled, parallel_for

type Array = Any
"""A NumPy array or a PyTorch tensor."""

type Shape = tuple[int, ...]

_NUMPY = (np.ndarray, np.generic)
_THREADED_PRODUCT_SIZE = 4_000_000  # multiplications


def namespace(x: Array) -> Any:
    """Return the array API namespace of ``x``."""
    return np if isinstance(x, _NUMPY) else array_api_compat.array_namespace(x)


def is_tensor(x: Any) -> bool:
    """Tell whether ``x`` is a PyTorch tensor, without importing PyTorch."""
    return not isinstance(x, np.ndarray) and array_api_compat.is_torch_array(x)


def to_numpy(x: Array) -> np.ndarray:
    """Return ``x`` as a NumPy array, without a copy where it lives on the CPU."""
    if is_tensor(x):
        if x.is_floating_point() and x.dtype.itemsize < 4:  # NumPy has no bfloat16 or float8
            x = x.float()
        return x.numpy(force=True)
    return np.asarray(x)


def is_complex(x: Array) -> bool:
    """Tell whether ``x`` has a complex dtype."""
    return x.dtype.kind == "c" if isinstance(x, _NUMPY) else x.is_complex()


def is_single(x: Array) -> bool:
    """Tell whether ``x`` is float32 or complex64."""
    return x.dtype.itemsize == (8 if is_complex(x) else 4)


def dtype_name(*, single: bool, complex_: bool) -> str:
    """Name one of the four floating-point dtypes."""
    if complex_:
        return "complex64" if single else "complex128"
    return "float32" if single else "float64"


def cast(x: Array, *, single: bool | None = None, complex_: bool | None = None) -> Array:
    """Change the precision or the field of ``x``; a cast to real takes the real part."""
    if complex_ is False and is_complex(x):
        x = x.real
    name = dtype_name(
        single=is_single(x) if single is None else single,
        complex_=is_complex(x) if complex_ is None else complex_,
    )
    if isinstance(x, _NUMPY):
        return np.asarray(x, dtype=name, order="C")
    return x.to(getattr(namespace(x), name)).resolve_conj().contiguous()


def in_field(x: Array, complex_: bool) -> Array:
    """Make ``x`` complex, or take its real part; this is free if it already is in that field."""
    return x if is_complex(x) == complex_ else cast(x, complex_=complex_)


def like(values: Array, x: Array) -> Array:
    """Bring ``values`` to the back end and device of ``x`` and, if not integer, its precision.

    If both are tensors, the autograd graph of ``values`` is kept.
    """
    if is_tensor(values) and is_tensor(x):
        values = values.to(x.device)
        is_inexact = values.is_floating_point() or values.is_complex()
        return cast(values, single=is_single(x)) if is_inexact else values
    values = np.asarray(to_numpy(values), order="C")
    if values.dtype.kind in "fc":
        values = cast(values, single=is_single(x))
    if isinstance(x, np.ndarray):
        return values
    import torch

    with torch.inference_mode(False):  # autograd rejects cached tensors from inference mode
        return torch.asarray(values.copy(), device=x.device)


def detach(x: Array) -> Array:
    """Return ``x`` without its autograd graph."""
    return x.detach() if is_tensor(x) else x


def frozen(values: np.ndarray) -> np.ndarray:
    """Return a read-only copy."""
    values = np.array(values, order="C")
    values.flags.writeable = False
    return values


class Constant:
    """An array that is converted once for each precision and device that it meets."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self._copies: dict[tuple[Any, Any], Array] = {}

    def like(self, x: Array) -> Array:
        key = (x.dtype, x.device)
        try:
            return self._copies[key]
        except KeyError:
            return self._copies.setdefault(key, like(self.values, x))

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Constant, (self.values,)


class Scaling:
    """A factor that is a real number or an array; multiplying by the number one is free."""

    def __init__(self, factor: Any) -> None:
        self.factor = factor if np.ndim(factor) else float(factor)
        values = factor if is_tensor(factor) else np.asarray(factor)
        self._array = Constant(values) if values.ndim else None

    def like(self, x: Array) -> Array:
        return self.factor if self._array is None else self._array.like(x)

    def __call__(self, x: Array) -> Array:
        return x if self._array is None and self.factor == 1 else x * self.like(x)


def zeros(shape: Sequence[int], x: Array) -> Array:
    """Return zeros with the dtype and device of ``x``."""
    return namespace(x).zeros(tuple(shape), dtype=x.dtype, device=x.device)


def copy(x: Array) -> Array:
    """Return a copy of ``x``."""
    return x.copy() if isinstance(x, np.ndarray) else x.clone()


def inner(x: Array, y: Array) -> float:
    """Return the real part of the plain inner product."""
    if isinstance(x, np.ndarray):
        return float(np.vdot(x, y).real)
    return float((x.conj() * y).real.sum())


def norm(x: Array) -> float:
    """Return the plain Euclidean norm."""
    return inner(x, x) ** 0.5


# Without this loop, or without the next two, solve_l1 on an MR image is over a tenth slower.
@compiled
def _combine(a: float, x: np.ndarray, b: float, y: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = a * x[i] + b * y[i]


def combine(a: float, x: Array, b: float, y: Array) -> Array:
    """Return ``a x + b y`` for real numbers and arrays of one shape and dtype, in one pass."""
    if not isinstance(x, np.ndarray):
        return (a * x).add_(y, alpha=b)
    out = np.empty(x.shape, x.dtype)
    real = x.real.dtype.type
    y = y.astype(x.dtype, copy=False)
    _combine(real(a), x.ravel().view(real), real(b), y.ravel().view(real), out.ravel().view(real))
    return out


@compiled
def _interleave(parts: np.ndarray, out: np.ndarray) -> None:
    for i in range(parts.shape[1]):
        out[2 * i], out[2 * i + 1] = parts[0, i], parts[1, i]


@compiled
def _separate(pairs: np.ndarray, parts: np.ndarray) -> None:
    for i in range(parts.shape[1]):
        parts[0, i], parts[1, i] = pairs[2 * i], pairs[2 * i + 1]


def multiply_into(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Put ``rows @ matrix`` in a C-ordered array; a real matrix stays real, at half the work."""
    if not (rows.dtype.kind == "c" and rows.real.dtype == matrix.dtype):
        return np.matmul(rows, matrix, out=out)
    parts = np.empty((2, rows.size), matrix.dtype)
    _separate(rows.ravel().view(matrix.dtype), parts)
    parts = parts.reshape(-1, len(matrix)) @ matrix
    _interleave(parts.reshape(2, -1), out.ravel().view(matrix.dtype))
    return out


def product(rows: Array, matrix: Array) -> Array:
    """Return ``rows @ matrix`` for two matrices, in any mix of real and complex."""
    alike = rows.dtype == matrix.dtype
    if not isinstance(rows, np.ndarray):
        return rows @ matrix if alike else cast(rows, complex_=True) @ cast(matrix, complex_=True)
    if alike and not blas_is_serial():
        return rows @ matrix
    out = np.empty((len(rows), matrix.shape[1]), np.promote_types(rows.dtype, matrix.dtype))
    size = max(_THREADED_PRODUCT_SIZE // matrix.size, 32)
    parallel_for(lambda part: multiply_into(rows[part], matrix, out[part]), len(rows), size)
    return out


def take(x: Array, indices: Array) -> Array:
    """Select entries along the last axis."""
    return x.take(indices, axis=-1) if isinstance(x, np.ndarray) else x[..., indices]


def spread(values: Array, indices: Array, size: int) -> Array:
    """Put ``values`` at distinct ``indices`` of a zero last axis: the transpose of `take`."""
    out = zeros((*values.shape[:-1], size), values)
    if values.ndim == 1:
        out[indices] = values
    else:
        out[..., indices] = values
    return out


def remap(x: Array, axis: int, sources: np.ndarray, targets: np.ndarray, size: int) -> Array:
    """Return zeros of ``size`` on ``axis``, to which ``x[sources]`` is added at ``targets``."""
    shape = list(x.shape)
    shape[axis] = size
    if is_tensor(x):
        selected = x.index_select(axis, like(sources, x))
        return zeros(shape, x).index_add(axis, like(targets, x), selected)
    max_multiplicity = np.bincount(targets).max()
    if max_multiplicity == 1 and len(targets) == size:  # a permutation needs no scatter
        return x.take(sources[np.argsort(targets)], axis)
    out = zeros(shape, x)
    index: Any = (*[slice(None)] * (axis % x.ndim), targets)
    if max_multiplicity > 1:
        np.add.at(out, index, x.take(sources, axis))
    else:  # several times faster
        out[index] = x.take(sources, axis)
    return out
