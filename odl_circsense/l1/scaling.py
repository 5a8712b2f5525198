"""An l1 problem in units that suit PDHG, solved for one set of weights after another."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import arrays
from ..core.arrays import Array, Scaling
from ..core.iteration import Run
from ..core.spaces import Element
from ..functionals.base import ConvexFunctional
from ..functionals.convex import Box, DataFit, Equality, L1Norm
from ..operators.algebra import Chain, Identity, Scaled
from ..operators.base import ArrayOperator
from ..operators.conditioning import estimate_norm, plain_gain, ramp_whitening
from ..solvers.homotopy import Path
from ..solvers.pdhg import PrimalDual, Term
from .batch import uneven_items
from .blocks import Block
from .model import ONE, Factors, Measurement, Model, Penalty

_ROUGH_NORM_STEPS = 3  # for steps that adapt, and only start from the norm


def _root_mean_square(values: np.ndarray) -> float:
    """Weights may be too small to square."""
    top = float(values.max()) or 1.0
    return top * math.sqrt(np.mean((values / top) ** 2))


class ScaledProblem:
    """PDHG on data of unit size. Each `solve` goes on from the last one.

    The items of an uneven batch each have their own unit, and their objectives are scaled to one
    size. That changes no minimiser, and lets one step size and one stopping test serve them all.
    """

    def __init__(
        self, model: Model, measurement: Measurement, data: Array, box: Box | None, *, single: bool
    ) -> None:
        self._model, self._measurement, self._given = model, measurement, data
        operators = [measurement.operator, *(p.operator for p in model.penalties), model.synthesis]
        self._items = items = uneven_items(operators, arrays.to_numpy(data))
        units: list[Any] = [float(abs(data).max()) or 1.0] * (len(operators) + 1)
        if items:
            units = [items.brightness[labels] for labels in (items.unknowns, *items.ranges)]
        unit, self._data_unit, *self._coefficient_units, image_unit = units
        self._row_gains = items.gains[items.ranges[0]] if items and np.ptp(items.gains) else 1.0
        self._unit = Scaling(unit)
        self._data = arrays.cast(
            Scaling(1 / (self._data_unit * self._row_gains))(data), single=single
        )
        self.scaled = self._native(np.zeros(model.unknowns.shape))
        """The unknowns, in units of the data."""

        self._box = box and Box(box.domain, box.low / image_unit, box.high / image_unit)
        self._adaptive = not (model.analysis or box)
        self._terms = [self._data_term()]
        for penalty in model.penalties if model.analysis else ():
            operator = Scaled(penalty.operator, penalty.gain)
            self._add(operator, penalty.functional(ONE, Factors()), penalty.norm)
        if (box := self._box) and not model.analysis:
            synthesis = Scaled(model.synthesis, gain := plain_gain(model.synthesis))
            norm = estimate_norm(synthesis, single=single) or 1.0
            self._add(synthesis, Box(box.domain, gain * box.low, gain * box.high), norm)
        self._gradient_norm = 0.0
        self.error, self.infeasible = math.inf, False

    def _native(self, unknowns: Array) -> Array:
        if isinstance(unknowns, np.ndarray):
            unknowns = arrays.like(unknowns, self._data)
        single, complex_ = arrays.is_single(self._data), self._model.unknowns.is_complex
        return arrays.cast(unknowns, single=single, complex_=complex_)

    def _add(self, operator: ArrayOperator, functional: ConvexFunctional, norm: float) -> None:
        self._terms.append(Term(operator, functional, norm, 0 * operator.apply(self.scaled)))

    def _data_term(self) -> Term:
        """Whiten the data where the structure tells how, and where that mixes no items."""
        operator, block, data = self._measurement.operator, self._measurement.block, self._data
        if np.ndim(self._row_gains):
            operator, block = Scaled(operator, 1 / self._row_gains), None
        self._backprojection_norm = arrays.norm(operator.apply_transpose(data))
        self._rotation: ArrayOperator = Identity(operator.range)
        self._gains: Any = 1.0
        units = np.broadcast_to(self._data_unit, operator.target.shape)
        if block and not np.ptp(units.reshape(-1, len(block.matrix)), axis=1).any():
            matrix, gains = block.whitening
            self._rotation = Block(self._rotation, matrix)
            self._gains = np.resize(gains, operator.target.shape)
            operator, norm = Block(block, matrix @ block.matrix), 1.0
        else:
            if ramp := ramp_whitening(operator):
                self._rotation, self._gains, operator = ramp, ramp.gains, Chain(ramp, operator)
            steps = _ROUGH_NORM_STEPS if self._adaptive else 20
            norm = estimate_norm(operator, single=arrays.is_single(data), steps=steps) or 1.0
        self._white = self._rotation.apply(data)
        self._distance = arrays.norm(operator.apply_transpose(self._white)) / norm**2 or 1.0
        return Term(operator, Equality(operator.range, self._white), norm, 0 * self._white)

    @property
    def solution(self) -> Array:
        """The unknowns in the caller's units and precision."""
        return self._unit(arrays.cast(self.scaled, single=self._model.unknowns.is_single))

    @solution.setter
    def solution(self, unknowns: Array) -> None:
        self.scaled = self._native(unknowns / self._unit.like(unknowns))

    def start_on(self, path: Path) -> None:
        """Go on from a path of solutions that has missed the tolerance."""
        self.solution = path.solutions
        if not self._items:
            duals = path.duals / (1 if self._measurement.exact else self._data_unit)
            dual = self._rotation.apply(arrays.like(duals, self._data))
            self._terms[0].dual = Scaling(self._gains**-2.0)(dual)

    def take_duals(self, other: ScaledProblem) -> None:
        """Go on with the dual variables and steps of a solve whose data had similar weights."""
        for term, old in zip(self._terms, other._terms, strict=True):
            term.primal_weight = old.primal_weight
            term.dual = arrays.cast(old.dual, single=arrays.is_single(self._data))
        self._gradient_norm = other._gradient_norm

    def _scaled_weights(self, weights: list[np.ndarray]) -> tuple[list[np.ndarray], Any, float]:
        """Return the weights of the l1 norms and of the data, and the size of the l1 gradient."""
        model, penalties, exact = self._model, self._model.penalties, self._measurement.exact
        weights = [
            weight / penalty.gain / (1 if exact else penalty.for_weights(unit))
            for weight, penalty, unit in zip(
                weights, penalties, self._coefficient_units, strict=True
            )
        ]
        top, level = max(weight.max() for weight in weights) or 1.0, 1.0
        if not exact:
            # A weight below the gradient's rounding changes nothing but the arithmetic's safety.
            least = (1e-7 if model.unknowns.is_single else 1e-12) * self._backprojection_norm
            level = max(top * self._measurement.gains.factor**2, least / model.unknowns.size**0.5)
        weights = reached = [weight / top * level for weight in weights]
        data_weights: Any = 1.0
        if self._items and not exact:
            labels = [
                p.for_weights(r) for p, r in zip(penalties, self._items.ranges[1:], strict=False)
            ]
            weights, reached, data_weights = self._items.evened(weights, labels)
        gradient_norms = [
            _root_mean_square(weight) * math.sqrt(math.prod(penalty.shape)) * penalty.norm
            for weight, penalty in zip(reached, penalties, strict=True)
        ]
        return weights, data_weights, math.hypot(*gradient_norms) or level

    def _objective(self, norms: list[L1Norm], scaled: Array) -> float:
        """Return the objective in the caller's units."""
        unknowns, measurement = self._unit(arrays.cast(scaled, single=False)), self._measurement
        pairs = zip(self._model.penalties, norms, strict=True)
        value = sum(norm.value(penalty.operator.apply(unknowns)) for penalty, norm in pairs)
        if measurement.exact:
            return value
        misfit = arrays.norm(measurement.operator.apply(unknowns) - self._given)
        return value + (misfit / measurement.gains.factor) ** 2 / 2

    def _scale_duals(self, gradient_norm: float) -> None:
        """At the optimum every term's gradient is about as large as that of the l1 norms."""
        for term in self._terms:
            if self._gradient_norm:
                term.primal_weight *= gradient_norm / self._gradient_norm
                term.dual = term.dual * (gradient_norm / self._gradient_norm)
            else:
                term.primal_weight = 0.5 * gradient_norm / term.norm / self._distance
        self._gradient_norm = gradient_norm

    def solve(
        self,
        weights: list[np.ndarray],
        factors: list[Factors],
        run: Run,
        tol: float,
        image: Callable[[Array], Element],
    ) -> None:
        """Iterate until ``tol``, for the products of ``weights`` and reweighting ``factors``."""
        model, terms, exact = self._model, self._terms, self._measurement.exact
        scaled, data_weights, gradient_norm = self._scaled_weights(weights)
        self._scale_duals(gradient_norm)
        norms = list(map(Penalty.functional, model.penalties, scaled, factors, strict=True))
        primal: ConvexFunctional = norms[0]
        if model.analysis:
            primal = self._box or L1Norm(model.unknowns.space, 0.0)
            for term, norm in zip(terms[1:], norms, strict=True):
                term.functional = norm
        if not exact:
            terms[0].functional = DataFit(
                model.data.space, self._white, data_weights / self._gains**2
            )
        largest = self._backprojection_norm * float(np.min(data_weights))
        slope = gradient_norm if exact or not largest else min(gradient_norm, largest)
        floors = 1e-6 * slope * self._distance, 1e-6 * slope
        solver = PrimalDual(
            primal, terms, self.scaled, use_halpern=exact, adaptive=self._adaptive, floors=floors
        )

        def objective(value: float) -> float:
            if self._items or exact:
                given = list(
                    map(Penalty.functional, model.penalties, weights, factors, strict=True)
                )
                return self._objective(given, solver.solution)
            return value * (self._data_unit / self._measurement.gains.factor) ** 2

        single = model.unknowns.is_single
        solver.iterate(run, tol, lambda u: image(self._unit(u)), objective, single=single)
        self.scaled, self.error, self.infeasible = solver.solution, solver.error, solver.infeasible
