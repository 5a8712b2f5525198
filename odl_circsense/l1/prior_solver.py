"""`solve_l1` with a learned prior: the caller's units, and the items of a batch."""

import math
from typing import Any

import numpy as np

from ..core import arrays
from ..core.arrays import Array
from ..core.iteration import Run
from ..core.spaces import Element
from ..core.threads import serial_blas
from ..functionals.convex import Box
from .data_model import DataModel
from .model import Model
from .reweighted import ReweightedSolver, ReweightedState

_MIN_SINGLE_TOL = 1e-4


class _Item:
    """One image, which is solved in units of its data."""

    def __init__(
        self, model: Model, data: Array, weights: np.ndarray | None, box: Box | None, single: bool
    ) -> None:
        data_model = DataModel(model.forward, weights)
        data = data_model.convert_data(arrays.cast(data, single=False))
        bounds = np.abs(np.r_[box.low.ravel(), box.high.ravel()]) if box else np.zeros(0)
        self.unit = float(abs(data).max()) or float(bounds[bounds < np.inf].max(initial=0)) or 1.0
        self.weight_unit = self.unit * data_model.gain**2
        self._data = arrays.cast(data / self.unit, single=single)
        box = box and Box(box.domain, box.low / self.unit, box.high / self.unit)
        transform: Any = model.analysis
        assert model.prior is not None
        self.solver = ReweightedSolver(model.prior, transform, data_model, self._data, box)

    def start(self, image: Array | None, previous: _Item | None) -> ReweightedState:
        """Continue from the same item of a similar problem, or from an image."""
        if previous is None:
            return self.solver.start(
                None if image is None else arrays.like(image / self.unit, self._data)
            )
        state = self.solver.start(
            previous.solver.state.iterates.image * (previous.unit / self.unit)
        )
        old = previous.solver.state.iterates
        duals = {"coefficient_dual": old.coefficient_dual, "data_dual": old.data_dual}
        iterates = state.iterates._replace(**duals, data_gradient=old.data_gradient)
        return state._replace(iterates=iterates)


class PriorSolver:
    """The counterpart of `Solver` for a model with a prior; the items of a batch run in step."""

    infeasible = False

    def __init__(
        self,
        model: Model,
        data: Array,
        data_weights: np.ndarray | None,
        box: Box | None,
        start: Array | None,
    ) -> None:
        self._model, self._data, self._box, self._start = model, data, box, start
        self._data_weights = data_weights
        self._indices: list[Any] = []
        self._items: list[_Item] = []
        self._previous_items: list[_Item] = []
        self.error = math.inf

    def _build_items(self, single: bool) -> None:
        model, weights, box = self._model, self._data_weights, self._box
        if not model.batch_axes:
            self._indices, self._items = [...], [_Item(model, self._data, weights, box, single)]
            return
        for index, item, data_indices in model.items():
            data = self._data.reshape(-1)[arrays.like(data_indices, self._data)]
            item_weights = None
            if weights is not None:
                item_weights = np.broadcast_to(weights, model.data.shape).flat[data_indices]
                item_weights = item_weights if item_weights.any() else None  # its data are zero
            item_box = box and model.select_bounds(box, index, item)
            self._indices.append(index)
            self._items.append(_Item(item, data, item_weights, item_box, single))

    def follow(self, other: PriorSolver) -> None:
        """Continue from the solver of the same problem with other weights."""
        self._previous_items = other._items

    @property
    def solution(self) -> Array:
        """The image in the caller's units and precision."""
        layout = self._model.image
        image = arrays.zeros(layout.shape, arrays.cast(self._data, complex_=layout.is_complex))
        for index, item in zip(self._indices, self._items, strict=True):
            values = arrays.cast(item.solver.state.iterates.image, single=arrays.is_single(image))
            image[index] = values * item.unit
        return image

    def get_scale(self) -> tuple[float, float]:
        """Return the rule's last scale in the image's unit, and the operator's squared gain."""
        pairs = [
            (item.solver.scale * item.unit, item.weight_unit / item.unit) for item in self._items
        ]
        scale, squared_gain = np.mean(pairs, axis=0).tolist()
        return scale, squared_gain

    def image(self, unknowns: Array) -> Element:
        return self._model.image.wrap(self._box.nearest(unknowns) if self._box else unknowns)

    def _select_weights(self, weight: np.ndarray, index: Any) -> np.ndarray:
        """Return the weights of the coefficients of the item at ``index`` of the image."""
        penalty, axes = self._model.penalties[0], self._model.batch_axes
        if not (axes and weight.ndim):
            return weight
        values = np.moveaxis(
            np.broadcast_to(weight, penalty.shape), penalty.places(axes), range(len(axes))
        )
        return values[tuple(index[axis] for axis in axes)]

    def solve(self, weights: list[np.ndarray], run: Run) -> None:
        """Iterate until the `ReweightedSolver.change` of every item is at most ``run.tol``."""
        with serial_blas():
            self._build_items(self._model.image.is_single or run.tol >= _MIN_SINGLE_TOL)
            previous_items: Any = self._previous_items or [None] * len(self._items)
            for index, item, previous in zip(
                self._indices, self._items, previous_items, strict=True
            ):
                weight = self._select_weights(weights[0], index)
                mean = float(weight.mean())
                state = item.start(None if self._start is None else self._start[index], previous)
                factors = weight / mean if np.ptp(weight) else None
                item.solver.reset(state, mean / item.weight_unit, factors)
            self._previous_items = []
            solvers = [item.solver for item in self._items]
            while run.active:
                for solver in solvers:
                    if solver.change > run.tol:
                        solver.step()
                error = max(solver.change for solver in solvers)
                if error != self.error:
                    run.history.append(error)
                self.error, run.converged = error, error <= run.tol
                run.step(lambda: self.image(self.solution))
