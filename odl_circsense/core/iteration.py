"""What every iterative function shares: its options, its progress bar and its result."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from . import arrays, checks

type Callback = Callable[[Any], object] | None
type Seed = Any
"""Whatever `numpy.random.default_rng` takes."""


_QUIET_SECONDS = 1  # quicker calls show no progress bar


class ConvergenceWarning(UserWarning):
    """A convex solver reached ``maxiter`` before ``tol``."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """The fields that all results have.

    Attributes
    ----------
    history : numpy.ndarray
        A measure of progress over the run; each function says which.
    niter : int
        The number of iterations done.
    converged : bool
        Whether the stopping test was met before ``maxiter``.
    """

    history: np.ndarray = field(repr=False)
    niter: int
    converged: bool


class Run:
    """Count iterations, keep the history, call the callback and draw the progress bar."""

    def __init__(
        self, name: str, maxiter: int, tol: float, callback: Callback, progress: bool | None
    ) -> None:
        self.name = name
        self.maxiter = checks.integer("maxiter", maxiter)
        self.tol = checks.number("tol", tol)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable or None, got {type(callback).__name__}")
        self.callback = callback
        self.history: list[float] = []
        self.niter = 0
        self.converged = False
        self._progress = progress
        self._bar: Any = None

    def __enter__(self) -> Self:
        interactive = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        if self._progress or (self._progress is None and interactive):
            from tqdm.auto import tqdm

            delay = 0 if self._progress else _QUIET_SECONDS
            self._bar = tqdm(desc=self.name, total=self.maxiter, delay=delay, leave=False)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    @property
    def active(self) -> bool:
        """Whether another iteration is due."""
        return self.niter < self.maxiter and not self.converged

    def step(self, iterate: Callable[[], Any], measure: float | None = None) -> None:
        """Finish an iteration. ``iterate`` makes the callback's argument, only if there is one."""
        self.niter += 1
        if measure is not None:
            self.history.append(float(measure))
        if self._bar is not None:
            self._bar.update()
        if self.callback is not None:
            self.callback(iterate())

    def update_progress(self) -> None:
        """Show progress in work that ``maxiter`` does not count."""
        if self._bar is not None:
            self._bar.total = None
            self._bar.update()

    def stalled(self, window: int) -> bool:
        """Tell whether the best measure has gained under ``tol`` per iteration, relatively."""
        if len(self.history) <= window or self.tol == 0:
            return False
        before, now = min(self.history[:-window]), min(self.history)
        return before - now <= window * self.tol * abs(before)

    def warn_unless_converged(self, measure: float, advice: str = "raise maxiter or tol") -> None:
        """Warn the caller of the public function that called this method."""
        if not self.converged:
            warnings.warn(
                f"{self.name} stopped after {self.niter} iterations with an optimality measure of "
                f"{measure:.2g}, above tol={self.tol:g}; {advice}",
                ConvergenceWarning,
                stacklevel=3,
            )

    def summary(self) -> dict[str, Any]:
        """Return the fields of `Result`."""
        history = arrays.frozen(np.array(self.history))
        return {"history": history, "niter": self.niter, "converged": bool(self.converged)}
