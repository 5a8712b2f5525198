"""What `reconstruct` returns."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core import arrays
from ..core.iteration import Result
from ..core.spaces import Element
from ..core.threads import serial_blas
from ..operators.transform import DoublySparseTransform
from .settings import ImageSettings, Settings


@dataclass(frozen=True, kw_only=True, eq=False)
class Choice:
    """A summary of the settings of one image, or of one item of a batch.

    Attributes
    ----------
    priors : dict
        The fraction of each prior in the image, by name.
    weight : float
        The weight of total variation, relative to the first one tried; zero for exact data.
    curve : numpy.ndarray
        A row for each weight that was tried: that weight, and the validation loss.
    model : tuple of str
        What was added to the operator and to the stated noise.
    """

    priors: dict[str, float]
    weight: float
    curve: np.ndarray = field(repr=False)
    model: tuple[str, ...]

    def __str__(self) -> str:
        priors = " and ".join(f"{fraction:.0%} {name}" for name, fraction in self.priors.items())
        weight = f"at a weight of {self.weight:.2g}" if self.weight else "fitting the data exactly"
        return "; ".join([f"{priors}, {weight}", *self.model])


def summarize_settings(settings: ImageSettings, curve: np.ndarray, initial_weight: float) -> Choice:
    """Return the summary; ``curve`` and ``initial_weight`` are in the caller's units."""
    noise, grid = settings.noise, settings.grids[int(np.argmax(settings.grid_weights))]
    notes = {
        "a scene that goes on beyond the image": grid.boundary == "extended",
        "the geometry as declared": grid.use_nominal_geometry,
        "a finer grid": grid.oversampling_factor > 1,
        "a smooth phase": settings.has_smooth_phase,
        "a floor under the stated variances": noise.variance_floor,
        "an offset for each detector": noise.detector_offset_variance,
        "errors that drift across the sensor": noise.has_background_error,
        "noise that the coils share": noise.coil_correlation,
    }
    return Choice(
        priors={prior.name: prior.blend_weight for prior in settings.priors if prior.blend_weight},
        weight=settings.priors[0].weight / initial_weight if noise.std else 0.0,
        curve=arrays.frozen(curve / [initial_weight, 1]),
        model=tuple(note for note, applies in notes.items() if applies),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Reconstruction(Result):
    """What `reconstruct` returns; print it to see what was chosen.

    ``history`` is the change of the image in each iteration, relative to its standard deviation.

    Attributes
    ----------
    x : ODL element
        The image.
    transform : DoublySparseTransform
        A transform adapted to the image on first access, or the one that was given.
    noise : float
        The standard deviation of a typical measurement of weight one, given or estimated.
    residual : numpy.ndarray
        The data less what the image explains; zero where they were dropped.
    outliers : numpy.ndarray
        True for the measurements that were rejected.
    misfit : float
        The residual over what the noise explains; near one if the model fits.
    settings : Settings
        What was used. Pass it as ``settings=`` to apply the same estimator to other data.
    choices : tuple of Choice
        One for each item of a batch.
    """

    x: Element = field(repr=False)
    _transform: DoublySparseTransform | partial[DoublySparseTransform] = field(repr=False)
    noise: float
    residual: np.ndarray = field(repr=False)
    outliers: np.ndarray = field(repr=False)
    misfit: float
    settings: Settings = field(repr=False)
    choices: tuple[Choice, ...] = field(repr=False)

    @cached_property
    def transform(self) -> DoublySparseTransform:
        with serial_blas():
            source: Any = self._transform
            return source() if isinstance(source, partial) else source

    def __str__(self) -> str:
        state = "converged" if self.converged else "not converged"
        lines = [
            f"Reconstruction, {state} after {self.niter} iterations",
            f"noise {self.noise:.3g}, misfit {self.misfit:.2f}, "
            f"{np.count_nonzero(self.outliers)} of {self.outliers.size} measurements rejected",
        ]
        if len(self.choices) == 1:
            return "\n  ".join([*lines, str(self.choices[0])])
        return "\n  ".join(lines + [f"item {i}: {choice}" for i, choice in enumerate(self.choices)])
