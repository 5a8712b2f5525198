"""The edge between ODL's spaces and plain arrays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import odl
from odl.core.space.base_tensors import TensorSpace

from . import arrays, checks
from .arrays import Array, Shape

type Space = Any
"""An ODL tensor space, or a product of them."""

type Element = Any
"""An element of an ODL space."""

_DTYPES = ("float32", "float64", "complex64", "complex128")


def checked(name: str, space: Any) -> Space:
    """Return ``space`` if it is a floating-point tensor space with an inner product."""
    if not isinstance(space, TensorSpace):
        raise TypeError(
            f"{name} must be an ODL tensor space such as odl.uniform_discr(...) or odl.rn(...), "
            f"got {type(space).__name__}"
        )
    if space.dtype_identifier not in _DTYPES or space.exponent != 2 or space.size == 0:
        raise ValueError(
            f"{name} must be non-empty, with exponent 2 and one of the dtypes {_DTYPES}, "
            f"got {space!r}"
        )
    return space


def is_single(space: Space) -> bool:
    """Tell whether a tensor space has single precision."""
    return space.dtype_identifier in ("float32", "complex64")


def unweighted(space: Space, shape: Shape, *, complex_: bool) -> Space:
    """Return an unweighted space with the precision, back end and device of ``space``."""
    dtype = arrays.dtype_name(single=is_single(space), complex_=complex_)
    return odl.tensor_space(shape, dtype=dtype, impl=space.impl, device=space.device)


def own_weights(space: Space) -> float | np.ndarray:
    """Return the constant or the array in ``space.weighting``."""
    weighting = space.weighting
    if hasattr(weighting, "const"):
        return float(weighting.const)
    if hasattr(weighting, "array"):
        return arrays.to_numpy(weighting.array).astype(float)
    raise ValueError(f"space must have constant or array weights, got {weighting!r}")


def weights(space: Space) -> float | np.ndarray:
    """Return ``w`` such that the inner product of a tensor space is ``sum(w * x * conj(y))``."""
    result = own_weights(space)
    # With nodes on the boundary, ODL shrinks the edge weights without showing it in .weighting.
    if getattr(space, "is_uniform", False) and not space.is_uniformly_weighted:
        result = result * np.ones(space.shape)
        for axis, (first, last) in enumerate(space.partition.boundary_cell_fractions):
            np.moveaxis(result, axis, 0)[:1] *= first
            np.moveaxis(result, axis, 0)[-1:] *= last
    return result


class Layout:
    """One array for each element of a space.

    The parts of a product space are stacked if their shapes agree, else flattened and joined.
    """

    def __init__(self, name: str, space: Space) -> None:
        self.space: Space = space
        self.parts: list[Layout] = []
        self.shape: Shape
        if isinstance(space, odl.ProductSpace):
            self.parts = [Layout(name, part) for part in space]
            self._stacked = len({part.shape for part in self.parts}) == 1
            total = sum(part.size for part in self.parts)
            self.shape = (len(space), *self.parts[0].shape) if self._stacked else (total,)
            self.leaf: Space = self.parts[0].leaf
        else:
            self.leaf = checked(name, space)
            self.shape = tuple(space.shape)
        self.size: int = math.prod(self.shape)
        self.is_complex: bool = self.leaf.is_complex
        self.is_single = is_single(self.leaf)
        self._tensors: Space = space.tspace if hasattr(space, "tspace") else space
        self._tensor, self._element = (
            partial(s.element_type, s) for s in (self._tensors, self.space)
        )
        self._numpy_dtype = self.leaf.dtype if self.leaf.impl == "numpy" else None

    def split(self, values: Array) -> list[Array]:
        """Return one array for each part of a product space."""
        ends, flat = np.cumsum([part.size for part in self.parts]).tolist(), values.reshape(-1)
        pairs = zip(self.parts, ends, strict=True)
        return [flat[end - part.size : end].reshape(part.shape) for part, end in pairs]

    def join(self, pieces: list[Array]) -> Array:
        """Undo `split`."""
        xp = arrays.namespace(pieces[0])
        return xp.stack(pieces) if self._stacked else xp.concat([p.reshape(-1) for p in pieces])

    def weights(self) -> float | np.ndarray:
        """Return the weights of the inner product, in this layout."""
        if not self.parts:
            return weights(self.space)
        factors = np.broadcast_to(own_weights(self.space), len(self.parts))
        each = [f * part.weights() for f, part in zip(factors, self.parts, strict=True)]
        if all(np.ndim(w) == 0 and w == each[0] for w in each):
            return float(each[0])
        return self.join([w * np.ones(p.shape) for w, p in zip(each, self.parts, strict=True)])

    def unwrap(self, element: Element) -> Array:
        """Return the array of an element; for a tensor space it shares its memory."""
        if not self.parts:
            return element.data
        return self.join([p.unwrap(x) for p, x in zip(self.parts, element, strict=True)])

    def wrap(self, values: Array) -> Element:
        """Return the element for an array of any back end and precision."""
        if not self.parts:
            # space.element() repeats checks that cost more than a small operator does.
            tensor = self._tensor(self.native(values))
            return tensor if self._tensors is self.space else self._element(tensor)
        return self.space.element(
            list(map(Layout.wrap, self.parts, self.split(values), strict=True))
        )

    def native(self, values: Array) -> Array:
        """Bring an array to the back end, device and dtype of the space."""
        if self._numpy_dtype is not None:
            values = values if type(values) is np.ndarray else arrays.to_numpy(values)
            if values.dtype == self._numpy_dtype and values.flags.c_contiguous:
                return values
        elif arrays.is_tensor(values):
            values = values.to(self.leaf.device)
        else:
            values = values.copy() if isinstance(values, np.ndarray) else values
            values = self.leaf.array_namespace.asarray(values, device=self.leaf.device)
        return arrays.cast(values, single=self.is_single, complex_=self.is_complex)

    def read(self, name: str, value: Any) -> Array:
        """Validate a caller's array or element, and return it as a detached native array."""
        return arrays.detach(self._read_with_graph(name, value))

    def _read_with_graph(self, name: str, value: Any) -> Array:
        if self.parts and not self._stacked and not isinstance(value, np.ndarray):
            if len(value) != len(self.parts):
                raise ValueError(f"{name} must have {len(self.parts)} parts, got {len(value)}")
            pairs = zip(self.parts, value, strict=True)
            return self.join([part._read_with_graph(name, piece) for part, piece in pairs])
        tensor = value.data if isinstance(getattr(value, "space", None), TensorSpace) else value
        if (
            arrays.is_tensor(tensor)
            and tuple(tensor.shape) == self.shape
            and (tensor.is_floating_point() or (tensor.is_complex() and self.is_complex))
            and tensor.isfinite().all()
        ):
            return self.native(tensor)  # never leaves its device
        return self.native(checks.array(name, value, shape=self.shape, real=not self.is_complex))

    def call(
        self,
        function: Callable[..., Array],
        x: Any,
        target: Layout,
        out: Element | None,
        fills: bool = False,
    ) -> Element:
        """Call a function of arrays as ODL calls an operator; ``out`` may be ``x``.

        If it ``fills``, the function also gets the array of ``out``, and may return just that.
        Such in-place functions get a plain tensor detached; all others keep its autograd graph.
        """
        if getattr(x, "space", None) is not self.space:
            values = self.read("x", x) if fills else self._read_with_graph("x", x)
        else:
            values = self.unwrap(x) if self.parts else x.data
        if out is None:
            return target.wrap(function(values))
        if getattr(out, "space", None) is not target.space and out not in target.space:
            raise odl.OpRangeError(f"out must be an element of {target.space!r}, got {out!r}")
        place = out.data if fills and not target.parts else None
        result = function(values) if place is None else function(values, out=place)
        if result is not place:
            out.assign(target.wrap(result))
        return out
