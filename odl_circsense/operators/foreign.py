"""Any linear ODL operator, seen as a plain matrix."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Array, Scaling
from ..core.spaces import Layout
from .algebra import Chain, Identity, Scaled, Stack, Sum
from .base import ArrayOperator
from .diagonal import Diagonal
from .equivalents import build_equivalent
from .repairs import Function, Repair, back_end, is_ray_transform, repair

_ADJOINT_MISMATCH = 0.1
DOT_TEST_VECTORS = 3
"""On each side. Their nine pairs miss an error of 40% about once in 5,000 operators."""


def as_matrix(name: str, operator: Any) -> ArrayOperator:
    """Return an `ArrayOperator` that equals a linear ODL operator, without autograd graphs."""
    return _expanded(name, operator, [])


def _expanded(name: str, operator: Any, leaves: list[Foreign]) -> ArrayOperator:
    """Take an expression apart, and add the foreign operators in it to ``leaves``."""
    checks.linear_operator(name, operator)
    part = partial(_expanded, name, leaves=leaves)
    if isinstance(operator, ArrayOperator):
        return operator.detach()
    if (equivalent := build_equivalent(operator)) is not None:
        return _check_equivalent(name, operator, part(equivalent))
    if isinstance(operator, odl.OperatorComp | odl.OperatorSum):
        first = len(leaves)
        join = Chain if isinstance(operator, odl.OperatorComp) else Sum
        joined = join(part(operator.left), part(operator.right))
        # The faults of two adjoints may cancel, and then only the whole has a right one.
        sound = all(leaf.has_transpose for leaf in leaves[first:])
        if sound or not (whole := Foreign(name, operator)).has_transpose:
            return joined
        del leaves[first:]
        return whole
    if isinstance(operator, odl.OperatorLeftScalarMult):
        return Scaled(part(operator.operator), operator.scalar)
    if isinstance(operator, odl.OperatorLeftVectorMult):
        inner = part(operator.operator)
        return Scaled(inner, arrays.to_numpy(inner.target.unwrap(operator.vector)))
    if isinstance(operator, odl.OperatorRightVectorMult):
        inner = part(operator.operator)
        factors = arrays.to_numpy(inner.source.unwrap(operator.vector))
        return Chain(inner, Scaled(Identity(inner.domain), factors))
    if isinstance(operator, odl.BroadcastOperator):
        return Stack(list(map(part, operator.operators)), operator.range)
    if isinstance(operator, odl.DiagonalOperator):
        distinct = {id(block): block for block in operator.operators}  # each is tested once
        parts = {key: part(block) for key, block in distinct.items()}
        blocks = [parts[id(block)] for block in operator.operators]
        return Diagonal(blocks, operator.domain, operator.range)
    leaves.append(Foreign(name, operator))
    _check_zero_offset(leaves[-1])
    return leaves[-1]


def _check_zero_offset(adapter: Foreign) -> None:
    """Refuse an affine operator that reports ``is_linear``, as a padded ``odl.Laplacian`` does."""
    zeros = np.zeros(adapter.source.shape, complex if adapter.source.is_complex else float)
    if getattr(adapter.operator, "pad_const", 0):  # an override of apply would omit the constant
        response = _through(adapter.operator, adapter.source, adapter.target, zeros)
    else:
        response = adapter.apply(zeros)
    offset = np.abs(response).max()
    if 0 < offset < np.inf:  # the dot test reports non-finite output
        raise ValueError(
            f"{adapter.name} must be linear, got an affine {type(adapter.operator).__name__} that "
            f"maps zero to values up to {offset:.3g}; remove its constant term (such as "
            "pad_const), and subtract the response to zero from the data"
        )


def _check_equivalent(name: str, operator: odl.Operator, matrix: ArrayOperator) -> ArrayOperator:
    """Return ``matrix``, which `register_structure` has declared to equal ``operator``."""
    original = Foreign(name, operator)
    prefix = f"build_structure must return an operator equal to this {type(operator).__name__}"
    if matrix.domain != operator.domain or matrix.target.shape != original.target.shape:
        raise ValueError(
            f"{prefix}, from {operator.domain} to {operator.range}, "
            f"got one from {matrix.domain} to {matrix.range}"
        )
    image = probe(matrix.source, np.random.default_rng(0))
    expected = _through(operator, original.source, original.target, image)
    if not (error := arrays.norm(matrix.apply(image) - expected)) <= 1e-3 * arrays.norm(expected):
        raise ValueError(f"{prefix}, got a relative error of {error / arrays.norm(expected):.2g}")
    return matrix


def probe(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Draw white noise with the shape and dtype of a space; uniform, which is quickest."""
    real: Any = "float32" if layout.is_single else "float64"
    values = rng.random((*layout.shape, 1 + layout.is_complex), real)
    values -= 0.5
    values *= 12**0.5
    return (values.view(np.result_type(real, 1j)) if layout.is_complex else values)[..., 0]


def dense_matrix(function: Callable[[np.ndarray], np.ndarray], layout: Layout) -> np.ndarray:
    """Return the matrix of a linear function on a space, one column for each call."""
    columns = []
    for index in range(layout.size):
        unit = np.zeros(layout.shape, complex if layout.is_complex else float)
        unit.flat[index] = 1
        columns.append(function(unit).ravel())
    return np.array(columns).T


def dot_mismatch(
    inputs: list[Array], images: list[Array], duals: list[Array], returns: list[Array]
) -> float:
    """Compare ``<A x, y>`` with ``<x, B y>`` for every pair, given x, ``A x``, y and ``B y``.

    For independent white x and y this estimates the relative error of B in the Frobenius norm.
    """
    left = np.array([[arrays.inner(image, y) for y in duals] for image in images])
    right = np.array([[arrays.inner(x, back) for back in returns] for x in inputs])
    return arrays.norm(left - right) / (max(arrays.norm(left), arrays.norm(right)) or 1.0)


def _through(operator: odl.Operator, source: Layout, target: Layout, x: Array) -> Array:
    # The copy protects x from operators that overwrite it, or return a view of it.
    result = arrays.detach(target.unwrap(operator(source.wrap(arrays.copy(x)))))
    if isinstance(x, np.ndarray):
        result = arrays.to_numpy(result)
    return arrays.cast(result, single=arrays.is_single(x), complex_=target.is_complex)


class Foreign(ArrayOperator):
    """An operator from elsewhere, called through its own ``__call__`` and ``adjoint``.

    Several of ODL's adjoints, such as those of matrices between weighted spaces, are wrong by a
    constant or forget the weights. A dot test finds which, so that solvers get a true transpose.
    """

    def __init__(self, name: str, operator: odl.Operator) -> None:
        super().__init__(operator.domain, operator.range)
        self.name, self.operator = name, operator

    def __reduce__(self) -> tuple[type, tuple[str, odl.Operator]]:
        operator = self.operator
        if is_ray_transform(operator):  # it caches an adjoint of a local class, and a back end
            operator = object.__new__(type(operator))
            vars(operator).update(vars(self.operator), _adjoint=None)
            if back_end(operator) in ("astracpu", "astracuda", "skimage"):
                operator._RayTransform__cached_impl = None
        return Foreign, (self.name, operator)

    def apply(self, x: Array) -> Array:
        if self._repair and self._repair.apply:
            return self._repair.apply(x)
        return _through(self.operator, self.source, self.target, x)

    def apply_transpose(self, y: Array) -> Array:
        return self._transpose(y)

    @cached_property
    def has_transpose(self) -> bool:
        """Whether `apply_transpose` works, rather than refusing the operator."""
        try:
            self._transpose  # noqa: B018
        except ValueError:
            return False
        return True

    @cached_property
    def _repair(self) -> Repair | None:
        def plain(operator: odl.Operator) -> Function:
            layouts = (Layout(self.name, space) for space in (operator.domain, operator.range))
            return partial(_through, operator, *layouts)

        return repair(self.operator, plain)

    def _refusal(self, fault: str) -> ValueError:
        return ValueError(
            f"{self.name} must have a right adjoint, got a {type(self.operator).__name__} whose "
            f"adjoint {fault}; give it an adjoint that passes adjoint_error, or pass its matrix "
            "as an odl.MatrixOperator"
        )

    def _candidates(self) -> Iterator[Function]:
        """Yield what may be the transpose up to a constant, the likeliest first."""
        if self._repair:
            mended = self._repair.transpose
            yield lambda y: arrays.cast(mended(y), complex_=self.source.is_complex)
        try:
            adjoint = self.operator.adjoint
        except NotImplementedError as error:
            raise ValueError(
                f"{self.name} must have an adjoint, got a {type(self.operator).__name__} without"
            ) from error
        layout = Layout(self.name, adjoint.domain)

        def claimed(y: Array) -> Array:
            try:
                return _through(adjoint, layout, self.source, y)
            except (TypeError, ValueError) as error:
                raise self._refusal(f"raises {error!r}") from error

        before, after = Scaling(1 / self.target.weights()), Scaling(self.source.weights())
        yield lambda y: after(claimed(before(y)))
        if np.ndim(before.factor) or np.ndim(after.factor):
            yield claimed

    @cached_property
    def _transpose(self) -> Function:
        rng = np.random.default_rng(0)

        def noise(layout: Layout) -> list[np.ndarray]:
            return [arrays.cast(probe(layout, rng), single=False) for _ in range(DOT_TEST_VECTORS)]

        # One input is smooth, since a wrong filter may show only there.
        inputs = noise(self.source)
        inputs[0] = inputs[0] / 8 + 1
        images = [self.apply(x) for x in inputs]
        sizes = list(map(arrays.norm, images))
        if not np.isfinite(sizes).all():
            raise ValueError(f"{self.name} must give finite values, got NaN or infinity")
        if not all(sizes):
            return next(self._candidates())
        inputs, images = (
            [v / s for v, s in zip(vs, sizes, strict=True)] for vs in (inputs, images)
        )
        # A GPU's back-projector differs from the transpose on rough sinograms, by design.
        unmatched = is_ray_transform(self.operator) and not self._repair
        duals = images[1:2] if unmatched else noise(self.target)
        least, best = _ADJOINT_MISMATCH, None
        for candidate in self._candidates():
            factor = arrays.inner(inputs[0], candidate(images[0]))
            factor = factor if abs(factor - 1) > 1e-3 and factor else 1.0
            mismatch = dot_mismatch(inputs, images, duals, [candidate(y) / factor for y in duals])
            if mismatch < least:
                least, best = mismatch, (candidate, Scaling(1 / factor))
            if mismatch < 1e-3:
                break
        if best is None:
            raise self._refusal("fails the dot test by more than a constant factor")
        transpose, scaling = best
        return lambda y: scaling(transpose(y))
