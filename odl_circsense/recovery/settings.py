"""Everything that defines one estimator, in the caller's units."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..core import checks
from ..noise.poisson import Poisson
from ..noise.settings import NoiseSettings
from ..structure.grid import ReconstructionGrid


def _check_fractions(name: str, fractions: Iterable[float]) -> None:
    total = sum(checks.number(name, fraction, high=1) for fraction in fractions)
    if not math.isclose(total, 1, abs_tol=1e-6):
        raise ValueError(f"{name} must sum to 1, got {total}")


@dataclass(frozen=True, kw_only=True)
class PriorSettings:
    """One prior, with its regularization weight and its schedule.

    The penalty parameter of ADMM is ``weight`` over the current threshold.

    Attributes
    ----------
    name : str
    blend_weight : float
        The fraction of the result that is this prior's image.
    weight : float
        The factor on the penalty, beside the negative log-likelihood.
    initial_threshold, threshold : float
        The first and last threshold of the denoiser, in the image's unit. They are zero for total
        variation, whose minimizer does not depend on them.
    """

    name: str
    blend_weight: float
    weight: float
    initial_threshold: float = 0.0
    threshold: float = 0.0

    def __post_init__(self) -> None:
        checks.number("weight", self.weight, positive=True)
        for name in "initial_threshold", "threshold":
            checks.number(name, getattr(self, name), positive=self.name != "total variation")


@dataclass(frozen=True, kw_only=True)
class ImageSettings:
    """The settings of one image, or of one item of a batch.

    Attributes
    ----------
    noise : NoiseSettings
    grids, grid_weights : tuple
        The discretizations of the unknown, and the fraction of the result that each supplies.
    priors : tuple of PriorSettings
        The first is total variation, whose image is also the start of the others.
    iteration_count : int
        The iterations over which the thresholds fall.
    sqrt_offset : float or None
        For Poisson data, the priors act on ``2 sqrt(c (x + c)) - 2 c`` with this offset c.
    has_smooth_phase : bool
        Whether a complex image is a real one times a low-resolution phase.
    smoothing_std : float
        The standard deviation in grid cells of a Gaussian filter on the result, for low counts.
    """

    noise: NoiseSettings
    grids: tuple[ReconstructionGrid, ...]
    grid_weights: tuple[float, ...] = (1.0,)
    priors: tuple[PriorSettings, ...]
    iteration_count: int
    sqrt_offset: float | None = None
    has_smooth_phase: bool = False
    smoothing_std: float = 0.0

    def __post_init__(self) -> None:
        _check_fractions("grid_weights", self.grid_weights)
        _check_fractions("blend_weight", (prior.blend_weight for prior in self.priors))
        checks.number("smoothing_std", self.smoothing_std)
        checks.integer("iteration_count", self.iteration_count)
        if self.priors[0].name != "total variation":
            raise ValueError(f"priors must start with total variation, got {self.priors[0].name!r}")

    def scale_weights(self, tv_factor: float, other_factor: float) -> ImageSettings:
        """Return a copy with factors on the weights of total variation and of the other priors."""
        priors = tuple(
            replace(prior, weight=(other_factor if index else tv_factor) * prior.weight)
            for index, prior in enumerate(self.priors)
        )
        return replace(self, priors=priors)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One fixed estimator: what `select_settings` returns and ``settings=`` takes.

    It holds no arrays. Pass ``data_weights``, array bounds, an array of background counts and a
    prior of your own again with each call. `dataclasses.replace` gives a changed copy.

    Attributes
    ----------
    images : tuple of ImageSettings
        One for each item of a batch; a single one serves all items.
    axes : tuple of int
        The axes of the image that the priors span. Items along other batch axes are separate.
    effort : {"normal", "high"}
    bounds : (low, high) or None
        Scalar bounds, each a number or None. None stands for bounds that were arrays.
    psf_scale : float
        The factor by which `deconvolve` changes the width of the PSF.
    transfer : {"linear", "srgb"}
        The transfer function that `deconvolve` inverts.
    """

    images: tuple[ImageSettings, ...]
    axes: tuple[int, ...]
    effort: str = "normal"
    bounds: tuple[float | None, float | None] | None = (None, None)
    psf_scale: float = 1.0
    transfer: str = "linear"

    def __post_init__(self) -> None:
        checks.integer("the number of images", len(self.images))
        checks.choice("effort", self.effort, ["normal", "high"])
        checks.choice("transfer", self.transfer, ["linear", "srgb"])
        checks.number("psf_scale", self.psf_scale, positive=True)

    def complete_arguments(
        self, noise: Any, bounds: Any, data_weights: Any, boundary: str
    ) -> tuple[Any, Any]:
        """Return ``noise`` and ``bounds`` of a call, or else the stored ones; refuse a conflict."""
        stored, grids = self.images[0].noise, self.images[0].grids
        is_poisson = stored.likelihood == "poisson"
        if noise is not None and isinstance(noise, Poisson | str) != is_poisson:
            raise ValueError(f"noise must be {stored.likelihood} as in settings, got {noise!r}")
        if boundary != "auto" and [boundary] != (boundaries := [grid.boundary for grid in grids]):
            raise ValueError(
                f"boundary must be 'auto' or that of settings, {boundaries}, got {boundary!r}"
            )
        is_missing = {
            "data_weights": stored.has_data_weights and data_weights is None,
            "bounds": self.bounds is None and bounds is None,
            "noise": stored.background is None and not isinstance(noise, Poisson),
        }
        for name in filter(is_missing.get, is_missing):
            raise ValueError(
                f"{name} must be given, since settings were selected with an array there"
            )
        if (
            data_weights is not None
            and not stored.has_data_weights
            and not checks.is_binary(checks.array("data_weights", data_weights, min_ndim=0))
        ):
            raise ValueError(
                "data_weights must be 0 or 1, since settings were selected without them"
            )
        if is_poisson:
            background = noise.background if isinstance(noise, Poisson) else stored.background
            noise = Poisson(background, stored.gain, stored.read_noise)
        return noise, self.bounds if bounds is None else bounds
