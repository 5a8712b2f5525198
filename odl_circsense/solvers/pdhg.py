"""``min f(u) + sum g_i(K_i u)`` on `odl.solvers.pdhg`, with steps and stopping of its own.

ODL's solver gets the dual problem, so that it extrapolates the short vector of measurements and
not the long one of coefficients. Every few iterations the optimality
conditions are measured, and restarts tune the steps to the distances that the primal and each
dual variable have moved, as in Applegate et al., "Practical large-scale linear programming using
primal-dual hybrid gradient" (2021).

Sparse unknowns change in a few coordinates only, on which the operator's norm is several times
smaller than on all. Their steps follow the norm that the last changes showed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from ..core import arrays
from ..core.arrays import Array
from ..core.iteration import Run
from ..functionals.base import ConvexFunctional
from ..functionals.convex import L1Norm
from ..operators.base import ArrayOperator
from .array_lists import ArrayList, ListOperator, run_odl_pdhg

_CHECK_INTERVAL = 20
_STEP_FRACTION = 0.8  # of the longest step that the observed norm allows; 0.7 to 0.9 do alike
_STEP_GROWTH = 0.2  # in one iteration, at first
_GROWTH_SPAN = 100  # iterations; the growth is summable, so that the steps come to rest
_SINGLE_ITERATIONS = 1500  # a run that takes longer may be held back by rounding


@dataclass
class Term:
    """``functional(operator(u))``, with the operator's norm and the expected ``|y| / |u|``."""

    operator: ArrayOperator
    functional: ConvexFunctional
    norm: float
    dual: Array
    primal_weight: float = 1.0


class PrimalDual:
    """The state of one solve.

    With ``use_halpern``, reflected steps are averaged with the last restart (Halpern's iteration),
    which suits constraints; otherwise steps are over-relaxed, which suits a quadratic data term.
    ``floors`` are the objective and the gradient norm that count as zero.
    """

    def __init__(
        self,
        primal: ConvexFunctional,
        terms: list[Term],
        start: Array,
        *,
        use_halpern: bool,
        adaptive: bool,
        floors: tuple[float, float],
    ) -> None:
        self._primal, self._terms = primal, terms
        self._use_halpern, self._adaptive, self._floors = use_halpern, adaptive, floors
        self._step_scale, self._count = 1.0, 0
        self._last: tuple[Array, Array] | None = None
        self.solution = start
        self.error, self.infeasible = math.inf, False
        self._initial_primal_weights = [term.primal_weight for term in terms]
        self._u, self._y, self._y_extrapolated = (ArrayList([]) for _ in range(3))
        # The dual variables are weighted by 1 / sigma_i, which gives each term its own step.
        self._coupling = ListOperator(
            lambda y: [reduce(add, self._gradients(y))], lambda: [-self._tau * self._step_scale]
        )
        self._coupling.adjoint = ListOperator(self._images, lambda: [-s for s in self._sigmas()])
        self._restart()

    def _sigmas(self) -> list[float]:
        return [self._step_scale * term.primal_weight / term.norm for term in self._terms]

    def _gradients(self, duals: list[Array]) -> list[Array]:
        return [t.operator.apply_transpose(y) for t, y in zip(self._terms, duals, strict=True)]

    def _images(self, u: list[Array]) -> list[Array]:
        images = [term.operator.apply(u[0]) for term in self._terms]
        if self._adaptive:
            self._adapt(u[0], images[0])
        return images

    def _adapt(self, u: Array, image: Array) -> None:
        """Set the factor on all steps from the operator's gain on the last change of ``u``."""
        last, self._last = self._last, (u, image)
        self._count += 1
        if last and (change := arrays.norm(image - last[1])):
            max_scale = self._terms[0].norm * arrays.norm(u - last[0]) / change
            growth = 1 + _STEP_GROWTH / (1 + self._count / _GROWTH_SPAN) ** 2
            self._step_scale = max(min(self._step_scale * growth, _STEP_FRACTION * max_scale), 0.5)

    def _relaxed(self, old: Array, new: Array, anchor: Array) -> Array:
        if self._adaptive:
            return new
        if not self._use_halpern:
            return arrays.combine(-0.9, old, 1.9, new)
        anchor_weight = 1 / (self._age + 1)
        return arrays.combine(
            1 - anchor_weight, arrays.combine(-1, old, 2, new), anchor_weight, anchor
        )

    def _primal_prox(self, point: list[Array]) -> list[Array]:
        self.solution = self._primal.prox(point[0], self._tau * self._step_scale)
        if self._age == 0:
            return [self.solution]
        return [self._relaxed(self._u.parts[0], self.solution, self._anchor[0])]

    def _dual_prox(self, point: list[Array]) -> list[Array]:
        self._y_before = self._y.parts
        for term, y, sigma in zip(self._terms, point, self._sigmas(), strict=True):
            term.dual = term.functional.dual_prox(y, sigma)
        return [term.dual for term in self._terms]

    def _restart(self) -> None:
        self._anchor = [self.solution, *(term.dual for term in self._terms)]
        self._u.parts = self._anchor[:1]
        self._y.parts = self._y_extrapolated.parts = self._anchor[1:]
        self._tau = 1 / sum(term.primal_weight * term.norm for term in self._terms)
        self._age, self._restart_error = 0, self.error

    def _update_primal_weights(self) -> None:
        moved = arrays.norm(self.solution - self._anchor[0])
        for term, anchor in zip(self._terms, self._anchor[1:], strict=True):
            dual_moved = arrays.norm(term.dual - anchor)
            if moved > 0 and dual_moved > 0:
                term.primal_weight *= (
                    min(max(dual_moved / moved / term.primal_weight, 0.01), 100) ** 0.5
                )

    def _measure(self, tol: float) -> float:
        """Set `error`, the largest relative violation of optimality; return the objective."""
        gradients = self._gradients([term.dual for term in self._terms])
        gradient = -reduce(add, gradients)
        pairs = [(t.functional, t.operator.apply(self.solution), t.dual) for t in self._terms]
        objective = gap = infeasibility = 0.0
        for functional, x, y in [*pairs, (self._primal, self.solution, gradient)]:
            # The sums of an l1 norm have no cancellation, and are the long ones.
            if tol < 1e-3 or not isinstance(functional, L1Norm):
                x, y = arrays.cast(x, single=False), arrays.cast(y, single=False)
            inside = functional.nearest(x)
            is_primal = functional is self._primal
            dual_inside = functional.slope_near(x, y) if is_primal else functional.dual_nearest(y)
            value = functional.value(inside)
            objective += value
            gap += abs(value + functional.dual_value(dual_inside) - arrays.inner(x, dual_inside))
            if inside is not x:
                size = max(arrays.norm(x), arrays.norm(inside)) or 1.0
                infeasibility = max(infeasibility, arrays.norm(x - inside) / size)
        residual = arrays.norm(y - dual_inside) / max(*map(arrays.norm, gradients), self._floors[1])
        # Without a feasible point, the dual variable of a constraint runs away.
        growth = max(
            t.primal_weight / first
            for t, first in zip(self._terms, self._initial_primal_weights, strict=True)
        )
        self.infeasible = growth > 1e7 and infeasibility > 1e-5
        self.error = max(gap / max(objective, self._floors[0]), residual, infeasibility)
        return objective

    def iterate(
        self,
        run: Run,
        tol: float,
        image: Callable[[Array], Any],
        report: Callable[[float], float],
        *,
        single: bool,
    ) -> None:
        """Run until ``error <= tol``; ``single`` says whether the answer may stay single.

        ``image`` makes the callback's argument, and ``report`` the history's objective.
        """
        first = run.niter

        def after_step(y: ArrayList) -> None:
            self._age += 1
            y.parts = list(
                map(self._relaxed, self._y_before, y.parts, self._anchor[1:], strict=True)
            )
            run.step(lambda: image(self.solution))

        while run.active and not self.infeasible:
            # One first iteration is enough to confirm an exact start.
            count = min(
                _CHECK_INTERVAL // (1 + self._adaptive) if run.niter else 1, run.maxiter - run.niter
            )
            variables = self._y, self._y_extrapolated, self._u
            proximals = self._dual_prox, self._primal_prox
            run_odl_pdhg(variables, self._coupling, proximals, count, after_step)
            before = self.error
            run.history.append(report(self._measure(tol)))
            run.converged = self.error <= tol
            done = run.niter - first
            if not math.isfinite(self.error):
                raise FloatingPointError("the iteration diverged; check with adjoint_error")
            promote = not single and done > _SINGLE_ITERATIONS and arrays.is_single(self.solution)
            if promote:
                self.solution = arrays.cast(self.solution, single=False)
                for term in self._terms:
                    term.dual = arrays.cast(term.dual, single=False)
            error_ratio = self.error / self._restart_error
            is_stalled = error_ratio < 0.8 and self.error > before
            if promote or (
                count > 1 and (error_ratio < 0.2 or is_stalled or self._age >= 0.36 * done)
            ):
                self._update_primal_weights()
                self._restart()
