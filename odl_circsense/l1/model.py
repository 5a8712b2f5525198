"""The operators of an l1 problem: unknowns -> image -> data, and image -> coefficients."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Array, Shape
from ..core.shrinkage import lengths
from ..core.spaces import Layout, Space
from ..core.threads import serial_blas
from ..functionals.convex import Box, GroupL1Norm, L1Norm, QuadratureL1Norm, is_field
from ..functionals.reweighting import reweighting
from ..operators.algebra import Chain, Identity, Scaled, Stack, unscaled
from ..operators.base import ArrayOperator
from ..operators.batch import BatchOperator, Index
from ..operators.conditioning import estimate_norm, plain_gain, row_gains
from ..operators.dictionary import PatchDictionary
from ..operators.foreign import as_matrix, probe
from ..operators.transform import DoublySparseTransform
from ..priors.learned import LearnedPrior
from .blocks import Block, small_block

SMALL = 5000
"""The most unknowns for which a solve in double precision, to a tight tolerance, is quick."""

_ARRAY_COUNT = 7  # live arrays for each space of the model

ONE = arrays.frozen(np.ones(()))


def _without(axes: Shape, removed: Shape) -> Shape:
    """Return the numbers that axes have once others are removed."""
    return tuple(axis - sum(other < axis for other in removed) for axis in axes)


class Factors(NamedTuple):
    """Factors on the weights of an l1 norm; with ``phases``, those of a `QuadratureL1Norm`."""

    values: np.ndarray = ONE
    phases: np.ndarray | None = None


class Penalty:
    """One l1 norm, of ``operator(unknowns)``.

    ``prior`` is the transform or dictionary whose coefficients these are. ``kept`` is zero for
    those that go free.
    """

    def __init__(
        self, operator: ArrayOperator, prior: ArrayOperator, *, isotropic: bool, free_means: bool
    ) -> None:
        core: Any
        core, factor = unscaled(prior)
        self.operator, self.layout, self.core = operator, operator.target, core
        self._factor = factor
        self.grouped = isotropic and is_field(self.layout.space)
        self.shape: Shape = self.layout.shape[self.grouped :]
        kind = DoublySparseTransform if prior is operator else PatchDictionary
        self.has_rows = isinstance(core, kind)
        self.splits = not np.ndim(factor) and (self.has_rows or isinstance(core, Identity))
        self.kept = ONE
        if free_means and self.has_rows and isinstance(core, DoublySparseTransform):
            self.kept = 1.0 * ~core.mean_coefficients
            self.operator = Scaled(core.without_means(), factor)
        elif free_means and self.has_rows and isinstance(core, PatchDictionary):
            # Free constant atoms at every pixel would make up any image by themselves.
            self.kept = 1.0 * ~core.mean_coefficients if max(core.stride) > 1 else ONE

    def functional(self, weight: np.ndarray, factors: Factors) -> L1Norm:
        space, (values, phases) = self.layout.space, factors
        if phases is not None:
            return QuadratureL1Norm(space, weight[..., None] * values, phases)
        return (GroupL1Norm if self.grouped else L1Norm)(space, weight * values)

    def places(self, axes: Shape) -> Shape:
        """Return where batch axes of the image are among those of the coefficients."""
        return _without(axes, getattr(self.core, "axes", ()))

    def prior_on(self, space: Space, axes: Shape) -> ArrayOperator:
        """Return the transform or dictionary for one item of a batch along ``axes``."""
        core = self.core
        if isinstance(core, Identity):
            return Scaled(Identity(space), self._factor)
        options = {"stride": core.stride, "axes": _without(core.axes, axes)}
        if isinstance(core, PatchDictionary):
            return Scaled(PatchDictionary(space, core.atoms, **options), self._factor)
        transform = DoublySparseTransform(
            space, core.matrix, core.patch_shape, basis=core.basis, **options
        )
        return Scaled(transform, self._factor)

    def reweighted(self, unknowns: Array, axes: Shape) -> Factors:
        """Return the factors for the next round; the image is a batch along ``axes``.

        Where the phase of a complex image varies slowly, a real transform's coefficients have the
        phase of their patch's mean. So the parts in phase and in quadrature count as two rows.
        """
        core, batch = self.core, self.places(axes)
        is_transform = self.has_rows and isinstance(core, DoublySparseTransform)
        if not (is_transform and core.source.is_complex and not core.rows.matrix.imag.any()):
            sizes = self.magnitudes(unknowns)
            sizes *= self.kept
            return Factors(reweighting(sizes, patches=self.has_rows, batch=batch))
        x = arrays.to_numpy(unknowns)
        sums = core.grid.analyse(x, np.ones((self.shape[-1], 1), x.real.dtype))
        phases = np.exp(1j * np.angle(sums)).reshape(*self.shape[:-1], 1)
        turned = self.operator.apply(x) * phases.conj()
        turned *= self.kept
        factors = reweighting(turned.view(turned.real.dtype), batch=batch)
        return Factors(factors.reshape(*self.shape, 2), phases)

    def for_weights(self, values: Any) -> Any:
        """Return values that the components of a vector share, in the shape of the weights."""
        return values[0] if self.grouped and np.ndim(values) else values

    def magnitudes(self, unknowns: Array) -> np.ndarray:
        """Return what the weights multiply."""
        coefficients = self.operator.apply(unknowns)
        return arrays.to_numpy(lengths(coefficients) if self.grouped else abs(coefficients))

    @cached_property
    def gain(self) -> float:
        """The factor that brings the operator to a size that single precision can square."""
        return 1.0 if isinstance(self.operator, Identity) else plain_gain(self.operator)

    @cached_property
    def norm(self) -> float:
        """The norm of the operator times its `gain`."""
        if isinstance(self.operator, Identity):
            return 1.0
        return estimate_norm(Scaled(self.operator, self.gain), single=True) or 1.0

    @cached_property
    def noise_value(self) -> float:
        """The value for each unknown, if these are white noise of variance one."""
        noise = arrays.cast(probe(self.operator.source, np.random.default_rng(0)), single=False)
        return (
            float((self.kept * self.magnitudes(noise)).sum()) / arrays.norm(noise) / noise.size**0.5
        )


class Measurement:
    """The operator from unknowns to data, with rows that are scaled to suit a solver.

    They get the roots of their weights, and then ``gains``. Only the rows of a constraint, which
    is ``exact``, may each have a gain of their own.
    """

    def __init__(self, operator: ArrayOperator, weights: np.ndarray | None, *, exact: bool) -> None:
        self.exact = exact
        self._roots = arrays.Scaling(1.0 if weights is None else np.sqrt(weights))
        operator = Scaled(operator, self._roots.factor)
        with serial_blas():
            self.gains = arrays.Scaling(row_gains(operator) if exact else plain_gain(operator))
        self.operator = Scaled(operator, self.gains.factor)

    def scaled(self, data: Array) -> Array:
        return self.gains(self._roots(data))

    @cached_property
    def block(self) -> Block | None:
        with serial_blas():
            return small_block(self.operator)


class Model:
    """What `solve_l1` knows before it sees data and weights."""

    def __init__(
        self,
        forward: Any,
        synthesis: Any,
        analysis: Any,
        isotropic: bool,
        free_means: bool,
        prior: LearnedPrior | None = None,
        prior_axes: Shape | None = None,
    ) -> None:
        if synthesis is not None and analysis is not None:
            raise ValueError("synthesis and analysis exclude each other, got both")
        self._free_means, self.prior = free_means, prior
        self.forward = self.operator = as_matrix("forward", forward)
        self.image, self.data = self.operator.source, self.operator.target
        self.synthesis: ArrayOperator = Identity(self.image.space)
        self.analysis = None
        if prior is not None:
            analysis = prior.build_transform(self.image.space, axes=prior_axes)
        if synthesis is not None:
            self.synthesis = as_matrix("synthesis", synthesis)
            self._check_fit("synthesis", "range", self.synthesis.target)
            self.operator = Chain(self.operator, self.synthesis)
        self.unknowns = self.coefficients = self.synthesis.source
        pairs: list[tuple[ArrayOperator, ArrayOperator]]
        if analysis is None:
            pairs = [(Identity(self.unknowns.space), self.synthesis)]
        else:
            self.analysis, parts = self._analyses(analysis, isotropic)
            self.coefficients, pairs = self.analysis.target, [(part, part) for part in parts]
        self.penalties = [Penalty(*p, isotropic=isotropic, free_means=free_means) for p in pairs]
        if isotropic and not any(penalty.grouped for penalty in self.penalties):
            raise ValueError(
                "isotropic needs an analysis operator that gives a vector field, such as "
                "odl.Gradient, got none"
            )

    def _analyses(
        self, analysis: Any, isotropic: bool
    ) -> tuple[ArrayOperator, list[ArrayOperator]]:
        """Return the analysis operator as a whole, and one operator for each l1 norm."""
        listed = isinstance(analysis, Sequence)
        parts = [as_matrix("analysis", part) for part in (analysis if listed else [analysis])]
        for part in parts:
            self._check_fit("analysis", "domain", part.source)
        if listed:
            if len({part.target.is_complex for part in parts}) != 1:
                raise ValueError(
                    f"analysis must hold one or more operators, all real or all complex, "
                    f"got {analysis!r}"
                )
            return Stack(parts, odl.ProductSpace(*(part.range for part in parts))), parts
        whole = parts[0]
        if isinstance(whole, Stack):
            # Derivatives that were joined by hand are still one vector field.
            images = all(part.target.shape == self.image.shape for part in whole.parts)
            parts = parts if isotropic and images else whole.parts
        return whole, parts

    def _check_fit(self, name: str, side: str, layout: Layout) -> None:
        if (layout.shape, layout.is_complex) != (self.image.shape, self.image.is_complex):
            raise ValueError(
                f"{name} must have the domain of forward, {self.image.space!r}, as its {side}, "
                f"got {layout.space!r}"
            )

    @cached_property
    def batch_axes(self) -> Shape:
        """The axes of the image along which all operators are known to keep items apart."""
        core: Any
        core, factor = unscaled(self.forward)
        splits = isinstance(core, BatchOperator) and not np.ndim(factor)
        if not (splits and all(penalty.splits for penalty in self.penalties)):
            return ()
        spanned = {axis for p in self.penalties for axis in getattr(p.core, "axes", ())}
        return tuple(axis for axis in core.batch_axes if axis not in spanned)

    def items(self) -> Iterator[tuple[Index, Model, np.ndarray]]:
        """Yield each item's place in the image, its model, and the flat places of its data."""
        core: Any
        core, factor = unscaled(self.forward)
        for index, forward, places in core.items(self.batch_axes):
            if self.prior is not None:
                axes = _without(self.penalties[0].core.axes, self.batch_axes)
                model = Model(Scaled(forward, factor), None, None, False, False, self.prior, axes)
                yield index, model, places
                continue
            own = [p.prior_on(forward.domain, self.batch_axes) for p in self.penalties]
            synthesis, analysis = (None, own) if self.analysis else (own[0], None)
            model = Model(Scaled(forward, factor), synthesis, analysis, False, self._free_means)
            yield index, model, places

    def select_bounds(self, box: Box, index: Index, item: Model) -> Box:
        """Return the bounds of one of the `items`."""
        sides = (np.broadcast_to(side, self.image.shape)[index] for side in (box.low, box.high))
        return Box(item.image.space, *sides)

    def estimate_memory(self) -> int:
        """Return about how many bytes the solver holds at its peak, in single precision."""
        layouts = self.unknowns, self.data, *(p.layout for p in self.penalties)
        return _ARRAY_COUNT * sum(4 * (1 + layout.is_complex) * layout.size for layout in layouts)

    def read_weights(self, weight: Any) -> list[np.ndarray]:
        """Validate a caller's weight, and return one for each penalty."""
        count = len(self.penalties)
        if count == 1:
            return [checks.nonnegative("weight", weight, self.penalties[0].shape)]
        if not isinstance(weight, Sequence) and np.shape(weight) != ():
            values = checks.nonnegative("weight", weight, self.coefficients.shape)
            weight = self.coefficients.split(np.broadcast_to(values, self.coefficients.shape))
        elif not isinstance(weight, Sequence):
            weight = [weight] * count
        if len(weight) != count:
            raise ValueError(
                f"weight must have one entry for each of the {count} analysis operators, "
                f"got {len(weight)}"
            )
        pairs = zip(weight, self.penalties, strict=True)
        return [checks.nonnegative("weight", value, penalty.shape) for value, penalty in pairs]
