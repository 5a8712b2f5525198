"""The loop over the items of a batch, and the result that they add up to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..core import arrays
from ..core.iteration import Run
from ..core.spaces import Layout
from ..core.threads import serial_blas
from ..operators.batch import Index
from ..priors.patches import fit_transform
from .constants import CONSTANTS
from .diagnostics import compute_misfit, compute_noise_excess
from .problem import Problem
from .request import Request
from .result import Choice, Reconstruction, summarize_settings
from .select import Selection, select_image_settings
from .solve import ImageSolver

type Selections = dict[int, Selection]


@dataclass
class Outcome:
    """The image, the residual and the outliers, and the findings for each item."""

    image: np.ndarray
    residual: np.ndarray
    outliers: np.ndarray
    selections: Selections = field(default_factory=dict)
    choices: list[Choice] = field(default_factory=list)
    noise_levels: list[float] = field(default_factory=list)
    misfit: float = 1.0
    converged: bool = True

    def build_result(
        self, request: Request, run: Run | None = None, layout: Layout | None = None
    ) -> Reconstruction:
        """Return the result; ``run`` and ``layout`` replace those of a request for one tile."""
        run, noise_std = run or request.run, request.options.noise_std
        run.converged = self.converged
        space = layout.space if layout else request.space
        fit = partial(fit_transform, space, self.image, request.patch_axes, request.density)
        return Reconstruction(
            x=(layout or request.layout).wrap(self.image),
            _transform=fit if request.transform is None else request.transform,
            noise=float(np.median(self.noise_levels)) if noise_std is None else noise_std,
            residual=arrays.frozen(self.residual),
            outliers=arrays.frozen(self.outliers),
            misfit=self.misfit,
            settings=request.collect_settings(self.selections),
            choices=tuple(self.choices),
            **run.summary(),
        )


def _select_items(
    request: Request, references: Selections
) -> Iterator[tuple[int, Index, Problem, Selection]]:
    for number, index, problem in request.iterate_problems():
        if request.settings:
            selection = Selection(request.settings.images[number % len(request.settings.images)])
        else:
            selection = select_image_settings(problem, request.options, references.get(number))
        yield (
            number,
            index,
            problem,
            selection._replace(settings=request.adjust_settings(selection.settings)),
        )


def select_request(request: Request) -> Selections:
    """Return the selection of each item, by its number."""
    with request.run, serial_blas():
        return {number: selection for number, _, _, selection in _select_items(request, {})}


def _solve_item(
    request: Request, outcome: Outcome, index: Index, problem: Problem, selection: Selection
) -> None:
    run, settings, options = request.run, selection.settings, request.options
    init = None if request.init is None else request.init[index]
    solver = ImageSolver(problem, settings, options.prior_set, init, run.update_progress)

    def get_iterate() -> object:
        outcome.image[index] = solver.get_image()
        return request.layout.wrap(outcome.image.copy())

    max_count = request.get_max_iterations(settings)
    for iteration in range(max_count):
        is_scheduled = solver.is_scheduled or iteration + 1 < max(
            settings.iteration_count, CONSTANTS.min_iteration_count
        )
        run.step(get_iterate, change := solver.step(max_count - iteration))
        if not is_scheduled and change <= run.tol * solver.tolerance_scale:
            break
    else:
        outcome.converged = False
    prediction, term, indices = (
        solver.finalize_prediction(),
        solver.main_term,
        problem.measurements.indices,
    )
    outcome.image[index] = solver.get_image()
    outcome.residual.put(indices, (term.problem.data - prediction) * problem.data_units)
    outcome.outliers.put(indices, term.outlier_mask)
    outcome.choices.append(summarize_settings(settings, selection.curve, solver.initial_weight))
    outcome.noise_levels.append(settings.noise.std)
    misfit = (
        compute_misfit(term, prediction, options.noise_std) if selection.is_predictive else math.inf
    )
    if request.settings and settings.noise.std and not problem.poisson:
        misfit = max(misfit, compute_noise_excess(term, prediction))
    outcome.misfit = max(outcome.misfit, misfit)


def solve_request(request: Request, references: Selections | None = None) -> Outcome:
    """Solve each item, with the model of its entry in ``references`` if there is one."""
    data, image = request.data, np.zeros(request.layout.shape, request.space.dtype_identifier)
    outcome = Outcome(image, np.zeros(data.shape, data.dtype), np.zeros(data.shape, bool))
    with request.run, serial_blas():
        for number, index, problem, selection in _select_items(request, references or {}):
            outcome.selections[number] = selection
            _solve_item(request, outcome, index, problem, selection)
    return outcome
