"""The normal form of an operator: a base operator, some of its rows, and a factor for each."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import odl

from ..core import arrays
from ..operators.algebra import Chain, Identity, Scaled, Stack
from ..operators.base import ArrayOperator
from ..operators.circulant import CirculantOperator
from ..operators.foreign import Foreign, as_matrix
from ..operators.toeplitz import ToeplitzOperator


class NormalForm(NamedTuple):
    """The operator ``x -> factors * operator(x).ravel()[rows]``; no row comes twice."""

    operator: ArrayOperator
    rows: np.ndarray
    factors: np.ndarray


def _keep_all_rows(operator: ArrayOperator) -> NormalForm:
    size = operator.target.size
    return NormalForm(operator, np.arange(size), np.broadcast_to(1.0, size))


@singledispatch
def compute_normal_form(operator: ArrayOperator) -> NormalForm:
    """Factor scalars, identities, masks and stacks of masks out of an operator."""
    return _keep_all_rows(operator)


@compute_normal_form.register
def _reduce_scaled(operator: Scaled) -> NormalForm:
    base_operator, rows, factors = compute_normal_form(operator.operator)
    output_factors = np.broadcast_to(operator.factor, operator.target.shape).ravel()
    if np.iscomplexobj(output_factors) and not base_operator.target.is_complex:
        return _keep_all_rows(operator)
    return NormalForm(base_operator, rows, factors * output_factors)


@compute_normal_form.register
def _reduce_chain(operator: Chain) -> NormalForm:
    left, right = compute_normal_form(operator.left), compute_normal_form(operator.right)
    if isinstance(left.operator, Identity):
        return NormalForm(
            right.operator, right.rows[left.rows], left.factors * right.factors[left.rows]
        )
    is_scalar = (
        isinstance(right.operator, Identity)
        and right.operator.source.shape == left.operator.source.shape
        and np.array_equal(right.rows, np.arange(right.operator.source.size))
        and (right.factors == right.factors[0]).all()
    )
    if is_scalar:
        return left._replace(factors=left.factors * right.factors[0])
    return left._replace(operator=Chain(left.operator, operator.right))


def _are_equal(first: ArrayOperator, second: ArrayOperator) -> bool:
    """Tell whether two base operators are one matrix, by their products with a random image."""
    if type(first) is not type(second) or first.target.shape != second.target.shape:
        return False
    image = np.random.default_rng(0).random(first.source.shape)
    image = arrays.cast(image, complex_=first.source.is_complex)
    return np.array_equal(first.apply(image), second.apply(image))


@compute_normal_form.register
def _reduce_stack(operator: Stack) -> NormalForm:
    forms = [compute_normal_form(part) for part in operator.parts]
    base_operators, factors = (
        [form.operator for form in forms],
        np.concatenate([f.factors for f in forms]),
    )
    rows = np.concatenate([form.rows for form in forms])
    if len(np.unique(rows)) == len(rows) and all(
        _are_equal(base_operators[0], base_operator) for base_operator in base_operators[1:]
    ):
        return NormalForm(base_operators[0], rows, factors)
    if len({base_operator.target.is_complex for base_operator in base_operators}) > 1:
        return _keep_all_rows(operator)
    stack = Stack(
        base_operators, odl.ProductSpace(*(base_operator.range for base_operator in base_operators))
    )
    starts = np.cumsum([0] + [base_operator.target.size for base_operator in base_operators[:-1]])
    rows = np.concatenate([form.rows + start for form, start in zip(forms, starts, strict=True)])
    return NormalForm(stack, rows, factors)


@compute_normal_form.register
def _reduce_foreign(operator: Foreign) -> NormalForm:
    inner: Any = operator.operator
    if isinstance(inner, odl.OperatorRightScalarMult):
        return compute_normal_form(Scaled(as_matrix(operator.name, inner.operator), inner.scalar))
    selections = (
        odl.ScalingOperator,
        odl.MultiplyOperator,
        odl.SamplingOperator,
        odl.FlatteningOperator,
    )
    source = operator.source
    if not isinstance(inner, selections) or source.is_complex != operator.target.is_complex:
        return _keep_all_rows(operator)
    # Each entry is a multiple of one pixel. Single precision holds its index in two halves.
    factors, high, low = (
        operator.apply(arrays.cast(1.0 * values, complex_=source.is_complex)).ravel()
        for values in (
            np.ones(source.shape),
            *np.divmod(np.arange(source.size).reshape(source.shape), 2**14),
        )
    )
    if isinstance(inner, selections[:2]):
        rows = np.arange(len(factors))
    else:
        rows = (2**14 * np.rint((high / factors).real) + np.rint((low / factors).real)).astype(int)
    if len(factors) > source.size or len(np.unique(rows)) < len(rows):
        return _keep_all_rows(operator)
    return NormalForm(Identity(operator.domain), rows, factors)


@compute_normal_form.register(CirculantOperator)
@compute_normal_form.register(ToeplitzOperator)
def _reduce_convolution(operator: CirculantOperator | ToeplitzOperator) -> NormalForm:
    if operator.mask is None or operator.normalize:
        return _keep_all_rows(operator)
    psf = getattr(operator, "psf", None)
    if psf is None:
        base_operator = type(operator)(operator.domain, operator.kernel, axes=operator.axes)
    else:
        base_operator = CirculantOperator.from_psf(operator.domain, psf, axes=operator.axes)
    indices = np.arange(base_operator.target.size).reshape(base_operator.target.shape)
    return _keep_all_rows(operator)._replace(
        operator=base_operator, rows=operator.select(operator.batch_first(indices)).ravel()
    )
