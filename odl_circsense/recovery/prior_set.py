"""The priors that are candidates for one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.ndimage

from ..core import checks
from ..core.arrays import Shape
from ..core.patches import CHANNELS, PatchBufferLayout, PatchGrid
from ..operators.dictionary import PatchDictionary
from ..operators.transform import DoublySparseTransform
from ..priors.base import Prior
from ..priors.dictionary import DictionaryPrior
from ..priors.learned import LearnedPrior
from ..priors.patches import GroupPrior, MixedPrior, TransformPrior
from ..priors.phase import SmoothPhasePrior
from ..priors.reweighted import ReweightedPrior
from ..priors.spectral import SpectralPrior
from ..priors.total_variation import TotalVariation
from ..priors.user import UserPrior
from ..structure.grid import ReconstructionGrid
from .constants import CONSTANTS
from .problem import Problem

_DICTIONARY_NOISE_FACTOR = 0.4  # the noise that OMP assumes, over ADMM's threshold
_WINDOW_LENGTHS = 256, 2048


def check_prior(prior: Any) -> None:
    """Refuse a ``prior=`` of an unknown kind."""
    if isinstance(prior, DoublySparseTransform):
        raise TypeError("prior must not be a DoublySparseTransform; pass that as transform=")
    if not (prior is None or callable(prior) or isinstance(prior, LearnedPrior)):
        checks.choice("prior", prior, ["tv"])


def select_patch_axes(layout: PatchBufferLayout, ndim: int) -> Shape:
    """Return the axes for a prior of ``ndim`` axes: the last spatial ones, or all with channels."""
    axes = sorted(layout.spatial_axes + layout.channel_axes)
    if ndim > len(axes):
        raise ValueError(
            f"prior must have patches of at most {len(axes)} axes for an image of shape "
            f"{layout.image_shape}, got {ndim}"
        )
    return tuple((layout.spatial_axes if ndim <= len(layout.spatial_axes) else axes)[-ndim:])


def build_trained_prior(
    prior: LearnedPrior | PatchDictionary,
    layout: PatchBufferLayout,
    update_count: int = 1,
    noise_factor: float = 1.0,
) -> Prior:
    """Return the denoiser of a learned prior or a dictionary, for images of this layout."""
    shape, is_complex = layout.image_shape, layout.part_count == 2
    axes = select_patch_axes(layout, len(prior.patch_shape))
    if isinstance(prior, LearnedPrior):
        return ReweightedPrior(prior, shape, axes, is_complex=is_complex, update_count=update_count)
    if np.iscomplexobj(prior.atoms) and not is_complex:
        raise ValueError("prior must have real atoms for a real image, got complex ones")
    axes = prior.axes if len(prior.range.shape) == len(shape) else axes
    stride = [max(side // 4, 1) for side in prior.patch_shape] if prior.is_tiled else prior.stride
    return DictionaryPrior(
        PatchGrid(shape, prior.patch_shape, stride, axes, "prior"), prior.atoms, noise_factor
    )


@dataclass(frozen=True)
class PriorSet:
    """Builds priors on the ``axes`` of one item. ``prior`` is the caller's, "tv" or None."""

    prior: Any
    axes: Shape
    effort: str
    is_single: bool

    @property
    def is_exclusive(self) -> bool:
        """Whether the caller gave a prior, which is not blended with total variation."""
        return self.prior is not None and not isinstance(self.prior, str)

    @property
    def effort_factor(self) -> int:
        """The factor on the iterations and on the size of a crop."""
        return CONSTANTS.high_effort_factor if self.effort == "high" else 1

    def build_priors(self, problem: Problem, *, has_smooth_phase: bool) -> list[Prior]:
        """Return total variation, and then the other candidates, the most probable first."""
        structure = problem.structure
        is_complex = structure.is_complex and not has_smooth_phase
        layout = PatchBufferLayout(structure.shape, self.axes, is_complex=is_complex)
        metric = structure.anisotropy_tensor if layout.spatial_axes[:2] == [0, 1] else None
        offset = 0.0 if has_smooth_phase else problem.mean_intensity
        priors = [TotalVariation(layout, metric), *self._build_others(problem, layout, offset)]
        if has_smooth_phase:
            return [
                SmoothPhasePrior(p, layout.spatial_axes, problem.mean_intensity) for p in priors
            ]
        return priors

    def smooth_image(self, image: np.ndarray, std: float) -> np.ndarray:
        """Apply a Gaussian filter along the spatial axes."""
        axes = [axis for axis in self.axes if image.shape[axis] > CHANNELS]
        return scipy.ndimage.gaussian_filter(image, std, axes=axes) if std else image

    @staticmethod
    def find_prior(priors: list[Prior], name: str) -> Prior:
        """Return the prior that settings refer to by ``name``."""
        for prior in priors:
            if prior.name == name:
                return prior
        raise ValueError(
            f"settings use the prior {name!r}, but this call has {[p.name for p in priors]}; "
            "pass the prior= or transform= with which they were selected, on an image of that kind"
        )

    def _build_others(
        self, problem: Problem, layout: PatchBufferLayout, offset: complex
    ) -> list[Prior]:
        if isinstance(self.prior, str):
            return []
        if isinstance(self.prior, DoublySparseTransform):
            return [TransformPrior(layout, offset, self.prior)]
        if isinstance(self.prior, LearnedPrior | PatchDictionary):
            return [build_trained_prior(self.prior, layout, noise_factor=_DICTIONARY_NOISE_FACTOR)]
        if self.prior is not None:
            return [
                UserPrior(self.prior, problem.intensity_scale, offset, is_single=self.is_single)
            ]
        base = problem.base_structure
        sides = zip(base.shape, base.get_padding(ReconstructionGrid("extended")), strict=False)
        if any(size <= CHANNELS and any(widths) for size, widths in sides):
            return []  # The patches of so narrow an image would lie mostly in its padding.
        axes, use_all_sizes = layout.spatial_axes, self.effort == "high"
        if len(axes) == 1:
            lengths = (n for n in _WINDOW_LENGTHS if n < 8 * layout.image_shape[axes[0]])
            return [
                TransformPrior(layout, offset, None),
                *(SpectralPrior(axes[0], n) for n in lengths),
            ]
        groups = GroupPrior(layout, use_all_sizes=use_all_sizes)
        if len(axes) == 3:  # a volume, or a video
            frame_axis = min(axes, key=lambda axis: problem.base_structure.shape[axis])
            return [groups, GroupPrior(layout, frame_axis, use_all_sizes=use_all_sizes)]
        if layout.part_count == 2 and len(axes) == 2:
            return [MixedPrior(groups, TransformPrior(layout, offset, None))]
        return [groups]
