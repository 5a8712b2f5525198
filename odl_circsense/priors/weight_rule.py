"""The network that maps the coefficients of a patch transform to their l1 weights."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ..core import arrays
from ..core.arrays import Array, Constant, Shape
from ..core.patches import PatchGrid
from ..core.threads import chunks, compiled, parallel_map
from ..operators.autograd import apply_linear

MAX_WEIGHT = 4.0
_LOG_OFFSET = 0.1
_CHUNK_ENTRIES = 2**16  # coefficients whose activations stay in the cache


class WeightRule(NamedTuple):
    """The parameters of ``w = 4 sigmoid(net(u)) / (1 + slopes * c)``, for magnitudes c.

    The features u are ``log(0.1 + c)``, and the same of the local mean of c; the noise level
    stands in for the patch's mean. The network has two hidden layers with rectifiers.
    Matrices multiply rows of features from the right.
    """

    magnitude_matrix: Array
    context_matrix: Array
    input_bias: Array
    hidden_matrix: Array
    hidden_bias: Array
    output_matrix: Array
    output_bias: Array
    slopes: Array

    @staticmethod
    def get_shapes(row_count: int, width: int) -> list[Shape]:
        """Return the shape of each field, for ``width`` units in a hidden layer."""
        first, last = [(row_count, width)] * 2, [(width, row_count), (row_count,), (row_count,)]
        return [*first, (width,), (width, width), (width,), *last]


@compiled
def _average_triples(values: np.ndarray, out: np.ndarray) -> None:
    """Average three neighbours along the middle axis, repeating the entries at its ends."""
    last = values.shape[1] - 1
    for i in range(len(values)):
        for j in range(last + 1):
            before, after = values[i, max(j - 1, 0)], values[i, min(j + 1, last)]
            center, result = values[i, j], out[i, j]
            for k in range(len(result)):
                result[k] = (before[k] + center[k] + after[k]) / np.float32(3)


def _average_neighbours(ndim: int, values: Array, transpose: bool) -> Array:
    """Average over three positions on each of ``ndim`` axes; this map is symmetric."""
    shape = tuple(values.shape)
    for axis in range(len(shape) - 1 - ndim, len(shape) - 1):
        values = values.reshape(math.prod(shape[:axis]), shape[axis], -1)
        if isinstance(values, np.ndarray):
            _average_triples(values, out := np.empty_like(values))
            values = out
        else:
            padded = arrays.namespace(values).concat(
                [values[:, :1], values, values[:, -1:]], axis=1
            )
            values = (padded[:, :-2] + values + padded[:, 2:]) / 3
    return values.reshape(shape)


def _evaluate_network(rule: WeightRule, magnitudes: Array, context: Array) -> Array:
    xp = arrays.namespace(magnitudes)
    rectify = (lambda x: np.maximum(x, 0, out=x)) if xp is np else (lambda x: x.relu_())
    hidden = xp.log(magnitudes + _LOG_OFFSET) @ rule.magnitude_matrix
    hidden += xp.log(context + _LOG_OFFSET) @ rule.context_matrix
    hidden += rule.input_bias
    hidden = rectify(hidden) @ rule.hidden_matrix
    hidden += rule.hidden_bias
    output = rectify(hidden) @ (rule.output_matrix / 2)
    output += rule.output_bias / 2
    # The hyperbolic tangent gives the sigmoid without overflow.
    return (1 + xp.tanh(output)) / (2 / MAX_WEIGHT + magnitudes * (rule.slopes * (2 / MAX_WEIGHT)))


@lru_cache(maxsize=8)
def _compute_position_factors(counts: Shape, patch_shape: Shape, stride: Shape) -> Constant:
    """Return the mean of ``1 / coverage`` over each patch, which is larger at the borders."""
    shape = tuple((n - 1) * s + p for n, s, p in zip(counts, stride, patch_shape, strict=True))
    factors = np.ones(())
    for size, side, step in zip(shape, patch_shape, stride, strict=True):
        grid = PatchGrid((size,), (side,), (step,))
        factors = np.multiply.outer(factors, grid.cut(1 / grid.coverage).mean(axis=1))
    return Constant(factors[..., None])


def apply_rule(
    rule: WeightRule, magnitudes: Array, noise: Array, patch_shape: Shape, stride: Shape
) -> Array:
    """Return the weights for ``magnitudes`` of shape ``(*batch, *positions, rows)``.

    ``magnitudes`` and ``noise`` are in units of the scale; ``noise`` overwrites the first row.
    The weights are divided by the number of patches over a pixel. The row of the means gets zero.
    """
    ndim, row_count = len(patch_shape), magnitudes.shape[-1]
    magnitudes[..., :1] = noise
    context = apply_linear(partial(_average_neighbours, ndim), magnitudes, False)
    inputs = [values.reshape(-1, row_count) for values in (magnitudes, context)]
    if isinstance(magnitudes, np.ndarray):
        weights = np.empty_like(inputs[0])

        def fill_chunk(rows: slice) -> None:
            weights[rows] = _evaluate_network(rule, inputs[0][rows], inputs[1][rows])

        list(parallel_map(fill_chunk, chunks(len(weights), _CHUNK_ENTRIES // row_count)))
    else:
        weights = _evaluate_network(rule, *inputs)
    counts = tuple(magnitudes.shape[-1 - ndim : -1])
    factors = _compute_position_factors(counts, patch_shape, stride).like(weights)
    weights = weights.reshape(magnitudes.shape) * factors
    weights[..., 0] = 0
    return weights
