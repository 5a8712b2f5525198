"""Linear NumPy functions as differentiable functions of tensors."""

from collections.abc import Callable
from functools import cache
from typing import Any

from ..core import arrays
from ..core.arrays import Array

type LinearFunction = Callable[[Array, bool], Array]
"""``function(x, transpose)`` applies a matrix, or its conjugate transpose."""


def apply_linear(function: LinearFunction, x: Array, transpose: bool) -> Array:
    """Return ``function(x, transpose)``, with its transpose as the backward pass of autograd.

    For a tensor on the CPU, ``function`` gets a NumPy view; on other devices, the tensor.
    """
    if not arrays.is_tensor(x):
        return function(x, transpose)
    return _define_autograd_function().apply(x, function, transpose)


def apply_on_host(function: LinearFunction, x: Array, transpose: bool) -> Array:
    """Like `apply_linear`, for a complex ``function`` that takes only NumPy arrays."""

    def apply_numpy(values: Array, transpose: bool) -> Array:
        return arrays.like(function(arrays.to_numpy(values), transpose), values)

    x = arrays.cast(x, complex_=True) if arrays.is_tensor(x) else x
    return apply_linear(apply_numpy, x, transpose)


@cache
def _define_autograd_function() -> Any:
    import torch  # an optional dependency

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Array, function: LinearFunction, transpose: bool) -> Array:
            context.function, context.transpose = function, transpose
            if x.device.type != "cpu":
                return function(x.detach().resolve_conj(), transpose)
            return torch.from_numpy(function(arrays.to_numpy(x.contiguous()), transpose))

        @staticmethod
        def backward(context: Any, gradient: Array) -> tuple[Array, None, None]:
            return apply_linear(context.function, gradient, not context.transpose), None, None

    return Linear
