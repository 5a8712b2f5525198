"""Rounds of reweighted l1, each by the path of solutions where that applies and else by PDHG."""

import math

import numpy as np

from ..core.arrays import Array
from ..core.iteration import Run
from ..core.spaces import Element
from ..core.threads import serial_blas
from ..functionals.convex import Box
from ..solvers.homotopy import Path
from .model import SMALL, Factors, Measurement, Model
from .scaling import ScaledProblem

_ROUGH_TOL = 0.03  # enough for an image that only sets the next weights


class Solver:
    """The solution for one set of data, which each call of `solve` goes on from."""

    def __init__(
        self,
        model: Model,
        data: Array,
        data_weights: np.ndarray | None,
        box: Box | None,
        start: Array | None,
        *,
        exact: bool,
    ) -> None:
        self._model, self._box = model, box
        self._measurement = Measurement(model.operator, data_weights, exact=exact)
        self._data, self._start = self._measurement.scaled(data), start
        self._before: ScaledProblem | None = None
        self._problem: ScaledProblem | None = None
        self._factors = [Factors()] * len(model.penalties)
        self.solution: Array = start
        self.error, self.infeasible = math.inf, False

    def image(self, unknowns: Array) -> Element:
        x = self._model.synthesis.apply(unknowns)
        return self._model.image.wrap(x if self._box is None else self._box.nearest(x))

    def follow(self, other: Solver) -> None:
        """Go on from the solver of the same problem with other weights on the data."""
        self.solution, self._before = other.solution, other._problem

    def reweight(self) -> None:
        """Set the factors on the weights from the solution so far.

        Beside a patch transform other norms keep their weights: reweighted TV flattens texture.
        """
        unknowns = self._problem.scaled if self._problem else self.solution
        patches = any(penalty.has_rows for penalty in self._model.penalties)
        self._factors = [
            p.reweighted(unknowns, self._model.batch_axes) if p.has_rows == patches else Factors()
            for p in self._model.penalties
        ]

    def solve(self, weights: list[np.ndarray], run: Run, rounds: int = 0) -> None:
        """Solve, and reweight and solve ``rounds`` times. The weights are never all zero."""
        weights = [w * p.kept for w, p in zip(weights, self._model.penalties, strict=True)]
        for left in range(rounds, -1, -1):
            run.converged = False
            if run.active and not self.infeasible:
                self._round(weights, run, max(run.tol, _ROUGH_TOL) if left else run.tol)
            if left:
                self.reweight()

    def _path(self, weight: np.ndarray, max_steps: int) -> Path | None:
        """Follow the path of solutions of a small synthesis problem."""
        fresh = self._problem is None and self._start is None
        if not fresh or self._model.analysis or self._box or not self._measurement.block:
            return None
        exact = self._measurement.exact
        scale = 1.0 if exact else self._measurement.gains.factor**2
        weight = weight * scale * self._factors[0].values
        path = self._measurement.block.exact_l1(self._data, weight, max_steps, exact=exact)
        return path and path._replace(objective=path.objective / scale)

    def _round(self, weights: list[np.ndarray], run: Run, tol: float) -> None:
        path = self._path(weights[0], run.maxiter)
        if path and path.error <= tol:
            self.solution, self.error, run.converged = path.solutions, path.error, True
            run.step(lambda: self.image(self.solution.copy()), path.objective)
            return
        unknowns = self._model.unknowns
        with serial_blas():
            if self._problem is None:
                single = unknowns.is_single or (run.tol >= 1e-4 and unknowns.size > SMALL)
                self._problem = ScaledProblem(
                    self._model, self._measurement, self._data, self._box, single=single
                )
                if path and path.error < 1:
                    self._problem.start_on(path)
                elif self.solution is not None:
                    self._problem.solution = self.solution
                if self._before:
                    self._problem.take_duals(self._before)
                    self._before = None
            problem = self._problem
            problem.solve(weights, self._factors, run, tol, self.image)
        self.solution, self.error = problem.solution, problem.error
        self.infeasible = problem.infeasible
