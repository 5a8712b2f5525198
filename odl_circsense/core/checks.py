"""Argument validation. Every message names the argument, what was expected and what came."""

import math
import numbers
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import odl

from .arrays import Shape, dtype_name, to_numpy

DENSE_LIMIT = 4096
"""Largest side of a dense square matrix that is built on the caller's behalf."""


class MissingValueError(ValueError):
    """An array has NaN, infinite or masked entries."""


@contextmanager
def suggest_data_weights() -> Iterator[None]:
    """Add the remedy for missing measurements to a `MissingValueError`."""
    try:
        yield
    except MissingValueError as error:
        raise ValueError(f"{error}; to drop such entries, give them data_weights of 0") from None


def _raw(name: str, value: Any) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype.kind in "buifc":
        return value
    if isinstance(getattr(value, "space", None), odl.ProductSpace):
        value = [_raw(name, part) for part in value]
    elif isinstance(getattr(value, "space", None), odl.LinearSpace):
        value = value.data
    elif np.ma.is_masked(value):
        raise MissingValueError(f"{name} must have a value everywhere, got masked entries")
    try:
        values = to_numpy(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array, got ragged rows") from error
    if values.dtype.kind not in "buifc":
        raise TypeError(f"{name} must be an array of numbers, got {type(value).__name__}")
    return values


def array(
    name: str, value: Any, *, shape: Shape | None = None, min_ndim: int = 1, real: bool = False
) -> np.ndarray:
    """Return ``value`` as a finite, non-empty, C-ordered float or complex array.

    Single precision is kept. The result may share memory with ``value``.
    """
    values = _raw(name, value)
    if shape is not None and values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {values.shape}")
    if values.ndim < min_ndim or values.size == 0:
        raise ValueError(
            f"{name} must be a non-empty array with at least {min_ndim} axes, "
            f"got shape {values.shape}"
        )
    complex_ = values.dtype.kind == "c"
    if real and complex_:
        raise ValueError(f"{name} must be real here, got {values.dtype}")
    single = values.dtype.kind in "fc" and values.itemsize <= (8 if complex_ else 4)
    values = np.asarray(values, dtype=dtype_name(single=single, complex_=complex_), order="C")
    if bad := values.size - np.count_nonzero(np.isfinite(values)):
        raise MissingValueError(
            f"{name} must be finite, got {bad} NaN or infinite of {values.size}"
        )
    return values


def cleared(name: str, value: Any, weights: Any, shape: Shape) -> Any:
    """Return ``value`` with zeros where ``weights`` are zero, so that NaN may stand there."""
    if np.count_nonzero(weights) == np.size(weights):
        return value
    values = _raw(name, (1.0 * value).filled(np.nan) if np.ma.is_masked(value) else value)
    return np.where(weights, values, 0) if values.shape == shape else value


def _broadcasts(name: str, values: np.ndarray, shape: Shape) -> None:
    if values.ndim > len(shape) or any(
        n not in (1, full) for n, full in zip(values.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"{name} must be a number or broadcast to {shape}, got {values.shape}")


def broadcast(name: str, value: Any, shape: Shape) -> np.ndarray:
    """Return a view of any numbers, finite or not, with this shape."""
    values = _raw(name, value)
    _broadcasts(name, values, shape)
    return np.broadcast_to(values, shape)


def bounds(value: Any, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return a lower and an upper bound that broadcast to ``shape``; None becomes infinite."""
    if not isinstance(value, Sequence | np.ndarray) or len(value) != 2:
        raise ValueError(f"bounds must be a pair (low, high), got {value!r}")
    low, high = (
        _raw("bounds", open_ if side is None else side)
        for side, open_ in zip(value, (-math.inf, math.inf), strict=True)
    )
    for side in low, high:
        _broadcasts("bounds", side, shape)
        if side.dtype.kind == "c":
            raise ValueError(f"bounds must be real, got {side.dtype}")
    if bad := np.count_nonzero(~((low <= high) & (low < math.inf) & (high > -math.inf))):
        raise ValueError(f"bounds must have a finite value from low to high, got {bad} without")
    return low.astype(float), high.astype(float)


def nonnegative(name: str, value: Any, shape: Shape) -> np.ndarray:
    """Return one non-negative number, or an array of them that broadcasts to ``shape``."""
    if isinstance(value, float) and 0 <= value < math.inf:
        return np.array(value)
    values = array(name, value, min_ndim=0, real=True)
    _broadcasts(name, values, shape)
    if values.min() < 0:
        raise ValueError(f"{name} must not be negative, got {values.min()}")
    return values.astype(float)


def data_weights(value: Any, shape: Shape) -> np.ndarray:
    """Return non-negative weights for data of ``shape``, of which at least one counts."""
    weights = nonnegative("data_weights", value, shape)
    if not weights.any():
        raise ValueError("data_weights must keep at least one measurement, got only zeros")
    return weights


def images(name: str, value: Any, ndim: int, nested_ndim: int = 0) -> list[np.ndarray]:
    """Return one image or several as a list of arrays that have ``ndim`` axes or more.

    Nested lists of up to ``nested_ndim`` levels are one image.
    """
    several = not hasattr(value, "shape") and hasattr(value, "__iter__")
    items = list(value) if several else [value]
    if not items:
        raise ValueError(f"{name} must hold at least one image, got none")
    depth = max(ndim, nested_ndim if isinstance(items[0], list) else 0)
    if several and _raw(name, items[0]).ndim < depth:
        items = [items]
    return [array(name, item, min_ndim=ndim) for item in items]


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def integer(name: str, value: Any, low: int = 1, high: float = math.inf, why: str = "") -> int:
    """Return ``value`` as an int in ``[low, high]``; ``why`` explains the upper limit."""
    if type(value) is int and low <= value <= high:
        return value
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not low <= int(float(value)) <= high:
        limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {limits}{f' ({why})' if why else ''}, got {value}")
    return int(float(value))


def number(name: str, value: Any, *, positive: bool = False, high: float = math.inf) -> float:
    """Return ``value`` as a finite float in ``[0, high]``, and above 0 if ``positive``."""
    if type(value) is float and 0 < value < high:
        return value
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    result = float(value)
    if not (math.isfinite(result) and 0 <= result <= high) or (positive and result == 0):
        interval = ("(0" if positive else "[0") + (", inf)" if high == math.inf else f", {high:g}]")
        raise ValueError(f"{name} must be in {interval}, got {value}")
    return result


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return ``value`` if it is one of ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def sizes(name: str, value: Any, ndim: int | None = None) -> Shape:
    """Return positive integers, one per axis; a single integer is repeated ``ndim`` times."""
    if np.ndim(value) == 0:
        return (integer(name, value),) * (ndim or 1)
    result = tuple(integer(name, size) for size in value)
    if not result or (ndim is not None and len(result) != ndim):
        raise ValueError(f"{name} must have {ndim or 'one or more'} entries, got {value}")
    return result


def axes(value: int | Sequence[int] | None, count: int, shape: Shape, owner: str) -> Shape:
    """Return the ``count`` axes of ``shape`` on which ``owner`` acts; by default the last ones."""
    ndim = len(shape)
    if count > ndim:
        raise ValueError(f"{owner} must have at most {ndim} axes to fit {shape}, got {count}")
    if value is None:
        return tuple(range(ndim - count, ndim))
    result = tuple(integer("axes", axis, -ndim, ndim - 1) % ndim for axis in np.atleast_1d(value))
    if len(result) != count or len(set(result)) != count:
        raise ValueError(
            f"axes must be {count} distinct axes, one per axis of {owner}, got {value}"
        )
    return result


def fits(name: str, patch_shape: Shape, image_shape: Shape) -> None:
    """Refuse a patch that is larger than the image."""
    if any(p > n for p, n in zip(patch_shape, image_shape, strict=True)):
        raise ValueError(
            f"{name} must give a patch that fits the image axes {image_shape}, got {patch_shape}; "
            "if one of these axes holds channels, name the others with axes="
        )


def sample_count(ratio: Any, size: int) -> int:
    """Return ``round(ratio * size)``, which must be at least one."""
    count = round(number("ratio", ratio, positive=True, high=1) * size)
    if count == 0:
        raise ValueError(f"ratio must keep at least one of {size} entries, got {ratio}")
    return count


def is_binary(values: np.ndarray) -> bool:
    """Tell whether an array holds only 0 and 1, or only the black and white of an image file."""
    return values.dtype == bool or any(np.isin(values, (0, on)).all() for on in (1, 255, 65535))


def mask_indices(mask: Any, shape: Shape) -> np.ndarray:
    """Return the flat indices that a boolean, 0/1 or 0/255 array or an index list selects."""
    values = _raw("mask", mask)
    size = math.prod(shape)
    if values.shape == shape and is_binary(values):
        indices = np.flatnonzero(values)
    elif values.ndim == 1 and (values.dtype.kind in "iu" or values.size == 0):
        indices = values.astype(np.intp)
        outside = indices[(indices < 0) | (indices >= size)]
        if outside.size:
            raise ValueError(f"mask indices must be from 0 to {size - 1}, got {outside[0]}")
        if np.bincount(indices, minlength=1).max() > 1:
            raise ValueError(
                f"mask indices must be distinct, got repeats; a 0/1 mask must have shape {shape}"
            )
    else:
        raise ValueError(
            f"mask must be a boolean, 0/1 or 0/255 array of shape {shape}, or a flat list of "
            f"integer indices, got {values.dtype} of shape {values.shape}"
            + (" with other values" if values.shape == shape else "")
        )
    if indices.size == 0:
        raise ValueError("mask must select at least one entry, got an empty mask")
    return indices


def dense_size(name: str, size: int, alternative: str) -> None:
    """Refuse, before allocating, a problem that needs too large a dense matrix."""
    if size > DENSE_LIMIT:
        raise ValueError(
            f"{name} must have at most {DENSE_LIMIT} entries, got {size}, which needs a dense "
            f"{size} x {size} matrix ({8e-9 * size**2:.1f} GB); {alternative}"
        )


def instance(name: str, value: Any, *kinds: type) -> None:
    """Refuse a value of another class."""
    if not isinstance(value, kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be a {expected}, got {type(value).__name__}")


def linear_operator(name: str, value: Any) -> odl.Operator:
    """Return ``value`` if it is a linear ODL operator."""
    if not isinstance(value, odl.Operator):
        raise TypeError(f"{name} must be a linear odl.Operator, got {type(value).__name__}")
    if not value.is_linear:
        raise ValueError(f"{name} must be linear, got the non-linear {type(value).__name__}")
    return value
