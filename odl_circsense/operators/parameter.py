"""The array that defines an operator: a private copy, or a tensor that is being trained."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks, spaces
from ..core.arrays import Array, Shape
from ..core.spaces import Space

type ArrayFunction = Callable[[Array], Array]
"""A function that accepts both NumPy arrays and tensors, and keeps the autograd graph."""


class Parameter:
    """Constant ``values``: a read-only NumPy copy, or a tensor for the duration of one call."""

    requires_grad = False

    def __init__(self, values: Array) -> None:
        self._values = values if arrays.is_tensor(values) else arrays.frozen(values)

    @property
    def values(self) -> Array:
        return self._values

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    def detach(self) -> Parameter:
        """Return the current values as a constant; the same object until they change."""
        return self

    def bind_tensor(self) -> Parameter:
        """Return the current values, as a tensor with its autograd graph if there is one."""
        return self

    def map(self, function: ArrayFunction) -> Parameter:
        """Return the parameter whose values are always ``function`` of these."""
        values = function(self.values)
        return self if values is self.values else Parameter(values)

    def cast_to(self, space: Space) -> Parameter:
        """Return the parameter in the precision of ``space``."""
        return self.map(partial(arrays.cast, single=spaces.is_single(space)))

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Parameter, (self.values,)


class TensorParameter(Parameter):
    """A reference to a tensor that requires gradients, followed by some ``functions``.

    Updates are detected by comparing values, since fused optimizers and writes to ``tensor.data``
    leave the version counter unchanged.
    """

    requires_grad = True

    def __init__(self, name: str, tensor: Array, functions: tuple[ArrayFunction, ...] = ()) -> None:
        self._name, self._tensor, self._functions = name, tensor, functions
        self._tensor_shape = tuple(tensor.shape)
        self._leaves = [(leaf, leaf.detach().clone()) for leaf in _find_upstream_leaves(tensor)]
        self._snapshot: tuple[np.ndarray, Parameter] | None = None

    def _get_tensor(self) -> Array:
        if not all(
            initial.allclose(leaf.detach(), rtol=0, atol=0, equal_nan=True)
            for leaf, initial in self._leaves
        ):
            raise RuntimeError(
                f"{self._name} is out of date: it was computed from a tensor that has since been "
                "updated in place. Build the operator again after each optimizer step, or pass "
                f"{self._name}.detach() to keep its present values"
            )
        return self._tensor

    def _evaluate(self, values: Array) -> Parameter:
        for function in self._functions:
            values = function(values)
        return Parameter(values)

    @property
    def values(self) -> np.ndarray:
        return self.detach().values

    def detach(self) -> Parameter:
        current = checks.array(self._name, self._get_tensor(), shape=self._tensor_shape)
        if self._snapshot is None or not np.array_equal(current, self._snapshot[0]):
            self._snapshot = current.copy(), self._evaluate(current)
        return self._snapshot[1]

    def bind_tensor(self) -> Parameter:
        tensor = self._get_tensor()
        return self._evaluate(tensor.float() if tensor.dtype.itemsize < 4 else tensor)

    def map(self, function: ArrayFunction) -> Parameter:
        return TensorParameter(self._name, self._tensor, (*self._functions, function))

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """Follow the copy of the tensor, so that a copied ``torch.nn.Module`` stays trainable."""
        return TensorParameter(self._name, copy.deepcopy(self._tensor, memo), self._functions)


def _find_upstream_leaves(tensor: Array) -> list[Array]:
    """Return the leaves of the autograd graph whose updates do not reach ``tensor``."""
    base = tensor if tensor._base is None else tensor._base  # a view shares its base's memory
    leaves, visited, pending = [], set(), [base.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
            if hasattr(node, "variable"):
                leaves.append(node.variable)
    return leaves


def _get_trainable_tensor(value: Any) -> Array | None:
    """Return the tensor that requires gradients, if ``value`` is or wraps one."""
    is_element = isinstance(getattr(value, "space", None), odl.LinearSpace)
    tensor = getattr(value, "data", None) if is_element else value
    return tensor if arrays.is_tensor(tensor) and getattr(tensor, "requires_grad", False) else None


def read_parameter(name: str, value: Any, **constraints: Any) -> Parameter:
    """Validate a caller's array as `checks.array` does; reference it if it requires gradients."""
    if isinstance(value, Parameter):
        return value
    values, tensor = checks.array(name, value, **constraints), _get_trainable_tensor(value)
    return Parameter(values) if tensor is None else TensorParameter(name, tensor)


def check_constant(name: str, value: Any) -> None:
    """Refuse a tensor that requires gradients, for an argument that cannot provide them."""
    if _get_trainable_tensor(value) is not None:
        raise ValueError(
            f"{name} is not differentiable, got a tensor with requires_grad=True; "
            f"pass {name}.detach()"
        )
