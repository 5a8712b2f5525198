"""Entrywise rules that make coefficients sparse."""

from collections.abc import Callable

import numpy as np

from . import arrays
from .arrays import Array
from .threads import compiled, parallel_for

LEAST_KEPT = np.float32(0.1)
"""Overlapping patches are weighted by one over this plus the sum of their squared gains."""

_ONE = np.float32(1)
_TINY = np.float32(1e-30)  # a floor under a root keeps compilers from its estimated reciprocal


@compiled
def first_largest(bits: np.ndarray) -> int:
    """Return the first index of the largest of some non-negative floats, viewed as integers.

    Such floats order like their bits, and integer reductions vectorise where an argmax does not.
    """
    if bits.itemsize == 8:  # one pass: the index takes the place of digits that do not matter
        low, best = 1, 0
        while low < len(bits) - 1:
            low = 2 * low + 1
        for k in range(len(bits)):
            best = max(best, (bits[k] | low) - k)
        return low - (best & low)
    largest, first = bits[0], np.int32(len(bits))
    for k in range(len(bits)):
        largest = max(largest, bits[k])
    for k in range(len(bits)):
        first = min(first, np.int32(k) if bits[k] == largest else np.int32(0x7FFFFFFF))
    return int(first)


@compiled
def _keep(rows: np.ndarray, sizes: np.ndarray, ranked: np.ndarray, count: int) -> None:
    width = rows.shape[1]
    for i in range(len(rows)):
        limit = ranked[i, width - count]
        for j in range(width):
            rows[i, j] = rows[i, j] if sizes[i, j] >= limit else 0
        surplus = 0  # entries that tie with the smallest kept one; the first ones win
        while count + surplus < width and ranked[i, width - count - surplus - 1] == limit:
            surplus += 1
        j = width - 1
        while surplus:
            if sizes[i, j] == limit:
                rows[i, j] = 0
                surplus -= 1
            j -= 1


def keep_largest(rows: Array, count: int) -> Array:
    """Zero, in place, all but the ``count`` largest entries along the last axis."""
    if count == 0:
        rows[...] = 0
    elif isinstance(rows, np.ndarray):
        flat = rows.reshape(-1, rows.shape[-1])
        sizes = np.abs(flat)
        _keep(flat, sizes, np.sort(sizes), count)  # NumPy's vectorised sort beats its partition
    else:
        order = arrays.namespace(rows).argsort(-abs(rows), axis=-1, stable=True)
        rows.scatter_(-1, order[..., count:], 0)
    return rows


def smooth_gain(squares: Array) -> Array:
    """Return the factor ``c^4 / (c^4 + 1)`` on coefficients with these squares, in thresholds.

    This is the rule of the patch priors: a smooth form of hard thresholding. It serves arrays of
    any back end, and, compiled, single numbers.
    """
    return _ONE - _ONE / (_ONE + squares * squares)


@compiled
def _soft_complex(rows: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    last = len(limits) - 1
    for i in range(len(rows)):
        limit = limits[i] if last else limits[0]
        size = np.sqrt((rows[i] * np.conj(rows[i])).real)
        out[i] = 0 if size <= limit else rows[i] * (_ONE - limit / max(size, _TINY))


def _entrywise(loop: Callable[..., None], x: np.ndarray, limit: Array) -> np.ndarray:
    limits = np.broadcast_to(limit, x.shape) if np.shape(limit) not in ((), x.shape) else limit
    out = np.empty(x.shape, x.dtype)
    loop(x.ravel(), np.require(limits, x.real.dtype, ["C", "W"]).ravel(), out.ravel())
    return out


def soft_threshold(x: Array, limit: Array) -> Array:
    """Move each entry towards zero by ``limit``, a number or an array."""
    if not arrays.is_complex(x):
        out = x.clip(-limit, limit)
        return arrays.namespace(x).subtract(x, out, out=out)
    if not isinstance(x, np.ndarray):
        return x.sgn() * (x.abs() - limit).clip(0)
    return _entrywise(_soft_complex, x, limit)


@compiled
def _positive_part(x: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        out[i] = 0 if x[i] < 0 else x[i]


def positive_part(x: Array, out: Array = None) -> Array:
    """Return ``max(x, 0)``; in ``out`` if that is a plain NumPy array."""
    if not isinstance(x, np.ndarray):
        return x.clip(0, None)
    if out is None or not out.flags.carray or (np.may_share_memory(x, out) and out is not x):
        out = np.empty(x.shape, x.dtype)
    source, target = x.ravel(), out.ravel()
    parallel_for(lambda part: _positive_part(source[part], target[part]), x.size, 150_000)
    return out


def lengths(field: Array) -> Array:
    """Return the Euclidean norms along the first axis."""
    return (abs(field) ** 2).sum(0) ** 0.5


@compiled
def _clip_complex(values: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    last = len(limits) - 1
    for i in range(len(values)):
        limit = limits[i] if last else limits[0]
        size = np.sqrt(values[i].real ** 2 + values[i].imag ** 2)
        out[i] = values[i] if size <= limit else values[i] * (limit / max(size, _TINY))


@compiled
def _clip_real(values: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        value, limit = values[i], limits[i]
        out[i] = limit if value > limit else -limit if value < -limit else value


@compiled
def _clip_parts(rows: np.ndarray, phases: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        cos, sin = phases[i].real, phases[i].imag
        for j in range(0, rows.shape[1], 2):
            along = rows[i, j] * cos + rows[i, j + 1] * sin
            across = rows[i, j + 1] * cos - rows[i, j] * sin
            along = min(max(along, -limits[i, j]), limits[i, j])
            across = min(max(across, -limits[i, j + 1]), limits[i, j + 1])
            out[i, j], out[i, j + 1] = along * cos - across * sin, along * sin + across * cos


def clip_parts(x: Array, phases: Array, limits: Array) -> Array:
    """Clip the parts of complex rows in phase and in quadrature with one of ``phases`` each.

    These have modulus one. ``limits`` has the shape of ``x``, and one more axis for the two parts.
    """
    if not isinstance(x, np.ndarray):
        turned = x * phases.conj()
        along, across = limits[..., 0], limits[..., 1]
        return (turned.real.clip(-along, along) + 1j * turned.imag.clip(-across, across)) * phases
    out = np.empty(x.shape, x.dtype)
    rows, clipped = (a.ravel().view(limits.dtype).reshape(phases.size, -1) for a in (x, out))
    _clip_parts(rows, phases.ravel(), limits.reshape(rows.shape), clipped)
    return out


def clip_magnitude(x: Array, limit: Array, size: Array = None) -> Array:
    """Project each entry onto the disc, or the interval, of radius ``limit``.

    With ``size``, entries shrink by the factor that brings it down to ``limit``.
    """
    if size is None:
        if not arrays.is_complex(x):
            if isinstance(x, np.ndarray) and np.shape(limit) == x.shape:
                return _entrywise(_clip_real, x, limit)  # NumPy clips slowly at an array
            return x.clip(-limit, limit)
        if isinstance(x, np.ndarray):
            return _entrywise(_clip_complex, x, limit)
        size = abs(x)
    return x * (size.clip(None, limit) / size.clip(arrays.namespace(x).finfo(size.dtype).tiny))
