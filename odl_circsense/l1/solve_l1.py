"""l1 recovery in synthesis and analysis form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.iteration import Callback, Result, Run
from ..core.memory import check_memory
from ..core.spaces import Element, Layout
from ..functionals.convex import Box
from ..noise.poisson import check_noise
from ..priors.learned import LearnedPrior
from .model import ONE, SMALL, Model
from .prior_solver import PriorSolver
from .solver import Solver
from .weight import select_weights

_PRIOR_TOL = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class L1Result(Result):
    """What `solve_l1` returns; ``history`` is the objective after every 10 or 20 iterations.

    With ``prior``, it is the value of ``optimality`` after every four iterations.

    Attributes
    ----------
    x : ODL element
        The image.
    coefficients : ODL element
        What the l1 norm is taken of: ``x = synthesis(coefficients)``, ``analysis(x)``, or ``x``.
    optimality : float
        The measure that was compared with ``tol``.
    weight : float, array or list
        The weight that was given or chosen, before any reweighting. For a batch, ``"auto"``
        gives an array with an entry for each item.
    data_weights : numpy.ndarray or None
        Those that were given, or that ``weight="auto"`` fitted; outliers have small ones.
    """

    x: Element = field(repr=False)
    coefficients: Element = field(repr=False)
    optimality: float
    weight: Any = field(repr=False)
    data_weights: np.ndarray | None = field(repr=False)


def _box(image: Layout, bounds: Any, nonnegative: bool) -> Box | None:
    if bounds is None and not nonnegative:
        return None
    low, high = checks.bounds((None, None) if bounds is None else bounds, image.shape)
    if nonnegative and image.is_complex:
        raise ValueError("a non-negative image needs a real space, got a complex one")
    low = np.maximum(low, 0) if nonnegative else low
    return None if np.isinf(low).all() and np.isinf(high).all() else Box(image.space, low, high)


def _check_prior(
    prior: Any, synthesis: Any, analysis: Any, reweight: int, isotropic: bool, free_means: Any
) -> None:
    checks.instance("prior", prior, LearnedPrior)
    conflicts = {
        "synthesis": synthesis is not None,
        "analysis": analysis is not None,
        "reweight": reweight,
        "isotropic": isotropic,
        "free_means": free_means is not None and not free_means,
    }
    for name, is_given in conflicts.items():
        if is_given:
            raise ValueError(
                f"{name} must be omitted with prior, which has its own transform and weight rule"
            )


def solve_l1(
    forward: odl.Operator,
    data: Any,
    *,
    synthesis: odl.Operator | None = None,
    analysis: odl.Operator | Sequence[odl.Operator] | None = None,
    prior: LearnedPrior | None = None,
    weight: Any = 0.0,
    reweight: int = 0,
    isotropic: bool = False,
    free_means: bool | None = None,
    noise: Any = None,
    data_weights: Any = None,
    bounds: tuple[Any, Any] | None = None,
    nonnegative: bool = False,
    init: Any = None,
    maxiter: int = 50_000,
    tol: float | None = None,
    callback: Callback = None,
    progress: bool | None = None,
) -> L1Result:
    """Minimise ``weight * sum|c| + sum|forward(x) - data|**2 / 2`` on ODL's PDHG.

    The sums are plain, whatever the cell volume. Step sizes are chosen and tuned on the way.
    A real synthesis problem of up to 256 measurements and 2,048 unknowns, or a batch of them, is
    first solved by following its path of solutions. PDHG then runs only if that answer misses
    ``tol``.

    Parameters
    ----------
    forward : linear ODL operator
    data : array or element
    synthesis : linear ODL operator, optional
        A dictionary: ``x = synthesis(c)``.
    analysis : linear ODL operator or a list of them, optional
        A transform: ``c = analysis(x)``. With neither, ``c = x``. Each operator of a list, or of
        a `BroadcastOperator`, has an l1 norm of its own.
    prior : LearnedPrior, optional
        In place of these: ``c = prior.build_transform(space)(x)``, and each ``|c|`` gets a factor
        that the prior recomputes from ``x`` every four iterations.
    weight : float, array, list or "auto"
        Zero is basis pursuit: the least ``sum|c|`` with ``forward(x) == data``. An array gives one
        weight for each coefficient, and a list one number or array for each analysis operator.
        The paper's rho in (28) to (32) is this weight. ``"auto"`` takes the weight by how well it
        predicts a held-out tenth of the data, and fits variances and outliers on the way, as
        `reconstruct` does; these trials do not count towards ``maxiter``. From 16 to 79
        measurements, it cross-validates in eight folds; in synthesis form without ``reweight``,
        it then gives each coefficient its own weight, which is near zero for large ones.
    reweight : int
        How often to solve again, with lower weights on the coefficients that came out large.
        Three rounds bring most of the gain. Each round is convex, but the whole is not.
        For a complex image and a real patch transform, the parts of a coefficient in phase and in
        quadrature with its patch's mean get separate weights.
    isotropic : bool
        Take the pointwise length of vector fields, so that an `odl.Gradient` gives the isotropic
        total variation. An array of weights then has the shape of one component.
    free_means : bool, optional
        Leave the means of patches unpenalised: a `DoublySparseTransform` sees patches without
        them, and the constant atoms of a `PatchDictionary` cost nothing, unless its stride is one.
        By default only with ``reweight`` or ``weight="auto"``.
    noise : float, "poisson" or Poisson, optional
        What is known of the noise, for ``weight="auto"``; as for `reconstruct`.
    data_weights : array, optional
        A factor on each squared residual, such as an inverse variance. Zero drops a measurement,
        which may then be NaN.
    bounds : (low, high), optional
        Constrain the image. Each is None, a number or an array; ``low == high`` fixes a pixel.
    nonnegative : bool
        Constrain ``x >= 0``.
    init : array, element or result, optional
        The start: coefficients in synthesis form, else an image; or an earlier result.
    maxiter, tol
        Stop once the duality gap and the residuals of the optimality conditions are all under
        ``tol``, relatively; a `ConvergenceWarning` tells if that has not happened. The default is
        1e-3, or 1e-2 with ``reweight``; but 1e-5 for up to 5,000 unknowns in double precision.
        ``maxiter`` counts all rounds. With ``prior``, stop once four iterations change the image
        by less than ``tol`` of its local contrast, by default 0.05.
    callback : callable, optional
        Gets the image after each iteration.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.

    Examples
    --------
    >>> import odl_circsense as cs
    >>> sensing = cs.random_sensing(odl.rn(64), 0.4, rng=0)
    >>> spikes = np.zeros(64)
    >>> spikes[[5, 40]] = 1, -2
    >>> np.allclose(solve_l1(sensing, sensing(spikes)).x.asarray(), spikes)
    True
    """
    rounds = checks.integer("reweight", reweight, 0)
    automatic = isinstance(weight, str) and bool(checks.choice("weight", weight, ["auto"]))
    if noise is not None and not automatic:
        raise ValueError('noise needs weight="auto"; with a fixed weight, give data_weights')
    if prior is not None:
        _check_prior(prior, synthesis, analysis, rounds, isotropic, free_means)
        free_means, tol = False, _PRIOR_TOL if tol is None else tol  # its weights spare the means
    free_means = automatic or rounds > 0 if free_means is None else free_means
    model = Model(forward, synthesis, analysis, bool(isotropic), bool(free_means), prior)
    check_memory(
        model.estimate_memory(),
        f"solve_l1 with {model.coefficients.size:,} coefficients",
        "use a larger stride, or solve for parts of the image separately",
    )
    if data_weights is not None:
        data_weights = checks.data_weights(data_weights, model.data.shape)
    given_weights = ONE if data_weights is None else data_weights
    b = model.forward.read_data(data, given_weights)
    single, small = model.unknowns.is_single, model.unknowns.size <= SMALL
    if tol is None:
        tol = 1e-5 if small and not single else 1e-2 if rounds else 1e-3
    run = Run("solve_l1", maxiter, tol, callback, progress)
    if isinstance(init, L1Result):
        init = init.x if synthesis is None else init.coefficients
    start = None if init is None else model.unknowns.read("init", init)
    box = _box(model.image, bounds, nonnegative)

    with run:
        if automatic:
            noise = check_noise(noise, is_complex=model.data.is_complex)
            chosen = select_weights(
                model, b, given_weights, noise, box, run.update_progress, reweights=rounds > 0
            )
            weight = chosen.weights if len(chosen.weights) > 1 else chosen.weights[0]
            b, data_weights = chosen.data, chosen.data_weights
            # A prior's weights would keep the artifacts of a trial, so it starts anew.
            start = chosen.start if start is None and prior is None else start
        weights = model.read_weights(weight)
        solver: Solver | PriorSolver
        if prior is not None:
            solver = PriorSolver(model, b, data_weights, box, start)
            solver.solve(weights, run)
        else:
            exact = not any(map(np.count_nonzero, weights))
            solver = Solver(model, b, data_weights, box, start, exact=exact)
            solver.solve([ONE] * len(weights) if exact else weights, run, rounds)
    advice = "no image fits the data exactly, so give a weight above zero"
    run.warn_unless_converged(solver.error, advice if solver.infeasible else "raise maxiter or tol")
    x = solver.image(solver.solution)
    if model.analysis is not None:
        c = model.analysis.apply(model.image.unwrap(x))
    else:
        c = arrays.copy(solver.solution) if synthesis is None else solver.solution
    used = [arrays.frozen(w) if w.ndim else float(w) for w in weights]
    return L1Result(
        x=x,
        coefficients=model.coefficients.wrap(c),
        optimality=solver.error,
        weight=used if len(used) > 1 else used[0],
        data_weights=None if data_weights is None else arrays.frozen(data_weights),
        **run.summary(),
    )
