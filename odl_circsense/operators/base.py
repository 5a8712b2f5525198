"""The base of all operators. It owns weights, the cached adjoint, dtypes and ``out=``."""

import copy
import math
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, Self

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Array, Constant, Scaling
from ..core.spaces import Element, Layout, Space
from .parameter import Parameter


class derived_property[Value](cached_property[Value]):
    """A cached value that depends on an operator's parameter, and follows updates of a tensor."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is not None and instance.requires_grad:
            return getattr(instance.detach(), str(self.attrname))
        return super().__get__(instance, owner)


def differentiable(method: Callable[[Any, Array], Array]) -> Callable[[Any, Array], Array]:
    """Run ``method`` with the current values of a parameter that requires gradients.

    For a tensor argument it runs on a temporary copy of the operator that holds the parameter as a
    tensor. Each `derived_property` is then recomputed, so each call has its own autograd graph.
    """

    @wraps(method)
    def call_with_current_parameter(operator: ArrayOperator, x: Array) -> Array:
        if operator.requires_grad:
            operator = operator._bind_tensor() if arrays.is_tensor(x) else operator.detach()
        return method(operator, x)

    return call_with_current_parameter


class ArrayOperator(odl.Operator):
    """A linear operator given by a matrix ``M`` that acts on plain arrays.

    Subclasses define `apply` and `apply_transpose`, which know nothing of weights, follow the back
    end and precision of their argument, and return a new array. The adjoint is
    ``W_domain^-1 M^H W_range``, with the real part taken if the domain is real.

    A subclass with a trainable array keeps it in ``_parameter``, marks what it computes from it as
    `derived_property`, and marks the methods that apply it as `differentiable`.
    """

    _parameter: Parameter | None = None
    _snapshot: Any = None

    def __init__(self, domain: Space, range: Space) -> None:
        super().__init__(domain, range, linear=True)
        self.source = Layout("domain", domain)
        self.target = Layout("range", range)

    @property
    def requires_grad(self) -> bool:
        """Whether it references a tensor that requires gradients."""
        return self._parameter is not None and self._parameter.requires_grad

    def detach(self) -> Self:
        """Return the operator for the current values of its tensor, without an autograd graph.

        The result ignores later updates. An operator that references no tensor returns itself.
        """
        if self._parameter is None or not self.requires_grad:
            return self
        if self._snapshot is None or self._snapshot._parameter is not self._parameter.detach():
            self._snapshot = self._replace_parameters(lambda parameter: parameter.detach())
        return self._snapshot

    def _bind_tensor(self) -> Self:
        return self._replace_parameters(lambda parameter: parameter.bind_tensor())

    def _replace_parameters(self, replace: Callable[[Parameter], Parameter]) -> Self:
        """Return a shallow copy with other parameters, and without references to this operator."""
        operator = copy.copy(self)
        for name, value in list(vars(operator).items()):
            if isinstance(value, Parameter):
                setattr(operator, name, replace(value))
            elif isinstance(value, ArrayOperator):  # a cached adjoint or inverse
                delattr(operator, name)
        return operator

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_snapshot"}

    def apply(self, x: Array) -> Array:
        """Return ``M x``."""
        raise NotImplementedError

    def apply_transpose(self, y: Array) -> Array:
        """Return ``M^H y``, or its real part for a real domain."""
        raise NotImplementedError

    def matrix_norm(self) -> float:
        """Return the spectral norm of ``M``, or an upper bound."""
        raise NotImplementedError

    def read_data(self, data: Any, weights: Any = 1.0) -> Array:
        """Validate a caller's measurements, and return them as a native array.

        Those whose ``weights`` are zero come back as zero, whatever they were.
        """
        shape = getattr(data, "shape", ())
        if shape != self.target.shape and shape[-len(self.source.shape) :] == self.source.shape:
            raise ValueError(
                f"data must have shape {self.target.shape}, got {shape}; "
                "where a mask selects them, pass data[..., mask]"
            )
        return read_weighted(self.target, data, weights)

    def __call__(self, x: Any, out: Element | None = None) -> Element:
        """Apply the operator to an element or to any array of the domain's shape."""
        return self.source.call(self.apply, x, self.target, out)

    def _call(self, x: Element, out: Element | None = None) -> Element:
        return self(x, out)

    @cached_property
    def adjoint(self) -> ArrayOperator:
        """The exact adjoint for the inner products of the domain and the range."""
        return Adjoint(self)

    def norm(self, estimate: bool = False, **options: Any) -> float:
        """Return the operator norm where it is known, else a deterministic upper bound.

        The arguments exist for ODL's solvers, which pass them; they change nothing.
        """
        return self._norm

    @derived_property
    def _norm(self) -> float:
        stretch = np.max(self.target.weights()) / np.min(self.source.weights())
        return float(self.matrix_norm() * math.sqrt(stretch))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.domain!r} -> {self.range!r}>"


class Adjoint(ArrayOperator):
    """The adjoint of an `ArrayOperator`."""

    def __init__(self, operator: ArrayOperator) -> None:
        super().__init__(operator.range, operator.domain)
        self.adjoint = operator
        before, after = self.source.weights(), 1 / self.target.weights()
        # A constant goes to the shorter side, where it costs least.
        if np.ndim(before) == np.ndim(after) == 0:
            shorter = self.source.size <= self.target.size
            before, after = (before * after, 1.0) if shorter else (1.0, before * after)
        self._before, self._after = Scaling(before), Scaling(after)

    @property
    def requires_grad(self) -> bool:
        return self.adjoint.requires_grad

    def detach(self) -> Any:
        return self.adjoint.detach().adjoint if self.requires_grad else self

    def apply(self, x: Array) -> Array:
        return self._after(self.adjoint.apply_transpose(self._before(x)))

    def apply_transpose(self, y: Array) -> Array:
        return self._before(self.adjoint.apply(self._after(y)))

    def norm(self, estimate: bool = False, **options: Any) -> float:
        return self.adjoint.norm()


class Inverse(ArrayOperator):
    """The inverse of an operator that defines ``solve``, ``solve_transpose`` and ``solve_norm``."""

    def __init__(self, operator: Any) -> None:
        super().__init__(operator.range, operator.domain)
        self._operator = operator

    @property
    def inverse(self) -> ArrayOperator:
        return self._operator

    @property
    def requires_grad(self) -> bool:
        return self._operator.requires_grad

    def detach(self) -> Any:
        return self._operator.detach().inverse if self.requires_grad else self

    def apply(self, x: Array) -> Array:
        return arrays.cast(self._operator.solve(x), complex_=self.target.is_complex)

    def apply_transpose(self, y: Array) -> Array:
        return self._operator.solve_transpose(y)

    def matrix_norm(self) -> float:
        return self._operator.solve_norm()


class RowMap:
    """A small dense matrix that acts on the last axis of an array."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self._forward, self._backward = Constant(matrix), Constant(matrix.conj().T)

    def factor(self, x: Array, transpose: bool = False) -> Array:
        """Return what rows like ``x`` are multiplied by from the right."""
        return (self._backward if transpose else self._forward).like(x).T

    def apply(self, rows: Array, *, transpose: bool = False) -> Array:
        flat = arrays.product(rows.reshape(-1, rows.shape[-1]), self.factor(rows, transpose))
        return flat.reshape(*rows.shape[:-1], -1)

    def apply_transpose(self, rows: Array) -> Array:
        return self.apply(rows, transpose=True)

    def norm(self) -> float:
        return float(np.linalg.norm(self.matrix.astype(np.result_type(self.matrix, float)), 2))


def read_weighted(layout: Layout, data: Any, weights: Any) -> Array:
    """Read data of which those with a weight of zero may be NaN, and are taken as zero."""
    if layout.parts and getattr(data, "space", None) == layout.space:
        data = layout.unwrap(data) if not np.all(weights) else data
    with checks.suggest_data_weights():
        return layout.read("data", checks.cleared("data", data, weights, layout.shape))
