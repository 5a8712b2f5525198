"""The patch priors: which filters they use for each kind of image."""

from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Shape
from ..core.patches import PatchBufferLayout
from ..operators.transform import DoublySparseTransform
from ..solvers.admm import AdmmParameters
from .base import Denoised, Prior
from .coarse import CoarseFilter
from .groups import GroupFilter
from .sliding import SlidingFilter


class PatchConstants(NamedTuple):
    """Thresholds are relative to that of the groups."""

    admm_parameters: AdmmParameters = AdmmParameters(relaxation=1.7, momentum=0.4, dual_decay=0.8)
    transform_threshold: float = 1.5
    mixed_threshold: float = 0.75  # a further factor for the transform beside groups
    spectral_threshold: float = 4.0
    matching_interval: int = 3  # calls of one filter
    density: float = 0.25  # of B in a transform that adapts to the image


CONSTANTS = PatchConstants()


class _PatchSizes(NamedTuple):
    transform_side: int
    groups: list[tuple[int, int, int]]  # patch side, stride, group size
    window: Shape


_SIZES = {
    "line": _PatchSizes(32, [(16, 4, 16)], (512,)),
    "plane": _PatchSizes(6, [(8, 6, 32), (4, 4, 16)], (32, 32)),
    "colour plane": _PatchSizes(6, [(6, 5, 32), (3, 3, 16)], (32, 32)),
    "frames": _PatchSizes(4, [(8, 7, 32), (5, 5, 16)], (7, 9, 16)),
    "volume": _PatchSizes(4, [(4, 4, 32)], (7, 9, 16)),
    "higher": _PatchSizes(3, [(3, 3, 16)], (3, 3, 5, 8)),
}


def _get_sizes(layout: PatchBufferLayout) -> _PatchSizes:
    kinds = {1: "line", 2: "colour plane" if layout.channel_axes else "plane", 3: "volume"}
    return _SIZES[kinds.get(len(layout.spatial_axes), "higher")]


def _get_patch(
    layout: PatchBufferLayout, side: int, frame_axis: int | None = None
) -> tuple[Shape, Shape]:
    """Return the axes and the shape of a patch that spans all channels and one frame."""
    shape = layout.image_shape
    sides = {axis: shape[axis] for axis in layout.channel_axes}
    sides |= {a: 1 if a == frame_axis else min(side, shape[a]) for a in layout.spatial_axes}
    return tuple(sides), tuple(sides.values())


class _GroupState(NamedTuple):
    estimate: np.ndarray
    members: dict[int, np.ndarray]
    call_count: int


class GroupPrior(Prior):
    """Shrinks groups of similar patches, each in its own principal components.

    The patch sizes alternate, unless ``use_all_sizes``. With ``frame_axis``, patches lie within
    the frames along that axis, and groups collect them from several frames.
    """

    admm_parameters = CONSTANTS.admm_parameters

    def __init__(
        self, layout: PatchBufferLayout, frame_axis: int | None = None, *, use_all_sizes: bool
    ) -> None:
        self.name = "groups of patches" + (
            "" if frame_axis is None else f" across axis {frame_axis}"
        )
        sizes = _get_sizes(layout) if frame_axis is None else _SIZES["frames"]
        window = [1] * (len(layout.spatial_axes) - len(sizes.window)) + list(sizes.window)
        if frame_axis is not None:
            window.insert(layout.spatial_axes.index(frame_axis), window.pop(0))
        self._filters = [
            GroupFilter(layout, *_get_patch(layout, side, frame_axis), stride, size, tuple(window))
            for side, stride, size in sizes.groups
        ]
        self._layout, self._coarse_filter = layout, CoarseFilter(layout)
        self._filters_per_call = len(self._filters) if use_all_sizes else 1

    def create_state(self, image: np.ndarray) -> Any:
        return _GroupState(self._layout.flatten_image(image), {}, 0)

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        buffer, members = self._layout.flatten_image(image), dict(state.members)
        pilot, total = (buffer + state.estimate) / 2, np.zeros_like(buffer)
        call_count = state.call_count + self._filters_per_call
        for call_index in range(state.call_count, call_count):
            use_count, index = divmod(call_index, len(self._filters))
            shift, remainder = divmod(use_count, CONSTANTS.matching_interval)
            if not remainder:
                members[index] = self._filters[index].match_patches(state.estimate, shift)
            total += self._filters[index].shrink_groups(buffer, pilot, members[index], threshold)
        total = self._coarse_filter.shrink_patches(
            total / self._filters_per_call, threshold, call_count
        )
        return self._layout.restore_image(total), _GroupState(total, members, call_count)

    def refine_estimate(
        self, image: np.ndarray, estimate: np.ndarray, threshold: float, shifts: range
    ) -> np.ndarray:
        """Wiener-filter ``image`` in the groups of a denoised ``estimate``, on shifted grids."""
        buffer, pilot = map(self._layout.flatten_image, (image, estimate))
        total = sum(
            item.shrink_groups(buffer, pilot, item.match_patches(pilot, shift), threshold)
            for item in self._filters
            for shift in shifts
        )
        return self._layout.restore_image(np.asarray(total) / (len(self._filters) * len(shifts)))


class TransformPrior(Prior):
    """Shrinks overlapping patches of ``image + offset`` in a doubly sparse transform.

    Without a given ``transform``, it starts as the DCT and adapts to the image.
    """

    admm_parameters = AdmmParameters(momentum=0.4)

    def __init__(
        self, layout: PatchBufferLayout, offset: complex, transform: DoublySparseTransform | None
    ) -> None:
        if transform is None:
            patch = _get_patch(layout, _get_sizes(layout).transform_side)
            self._initial_filter = SlidingFilter(layout, *patch, 2)
        else:
            patch, stride = (transform.axes, transform.patch_shape), min(transform.patch_shape) // 4
            self._initial_filter = SlidingFilter(
                layout, *patch, max(stride, 2), transform.rows.matrix
            )
        self._layout, self._coarse_filter = layout, CoarseFilter(layout)
        self._offset = offset / max(abs(offset) / 100, 1)  # A larger one would cost precision.
        self._is_adaptive = transform is None
        self.name = "a sliding transform" if self._is_adaptive else "the given transform"

    def create_state(self, image: np.ndarray) -> Any:
        return self._initial_filter, 1

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        (sliding_filter, shift), buffer = state, self._layout.flatten_image(image + self._offset)
        threshold *= CONSTANTS.transform_threshold
        if self._is_adaptive:
            sliding_filter = sliding_filter.adapt_transform(
                buffer, threshold, CONSTANTS.density, shift
            )
        buffer = sliding_filter.shrink_patches(buffer, threshold, shift)
        buffer = self._coarse_filter.shrink_patches(buffer, threshold, shift)
        return self._layout.restore_image(buffer) - self._offset, (sliding_filter, shift + 1)


class MixedPrior(Prior):
    """The mean of groups and of a sliding transform, for complex images.

    A rough phase makes patches dissimilar, whereas the transform shrinks magnitudes.
    """

    admm_parameters = CONSTANTS.admm_parameters

    def __init__(self, groups: GroupPrior, transform: TransformPrior) -> None:
        self.name = f"{groups.name} with {transform.name}"
        self._groups, self._transform = groups, transform

    def create_state(self, image: np.ndarray) -> Any:
        return self._groups.create_state(image), self._transform.create_state(image)

    def denoise_image(self, image: np.ndarray, threshold: float, state: Any) -> Denoised:
        first, group_state = self._groups.denoise_image(image, threshold, state[0])
        transform_threshold = CONSTANTS.mixed_threshold * threshold
        second, transform_state = self._transform.denoise_image(
            image, transform_threshold, state[1]
        )
        return (first + second) / 2, (group_state, transform_state)


def fit_transform(
    space: object, image: np.ndarray, axes: Shape, density: float
) -> DoublySparseTransform:
    """Fit a doubly sparse transform to the patches of an image."""
    layout = PatchBufferLayout(image.shape, axes, is_complex=np.iscomplexobj(image))
    patch_axes, patch_shape = _get_patch(layout, _get_sizes(layout).transform_side)
    sliding_filter = SlidingFilter(layout, patch_axes, patch_shape, 2)
    buffer = layout.flatten_image((image - image.mean()) / (image.std() or 1.0))
    for shift, threshold in enumerate(np.geomspace(0.3, 0.08, 12).tolist()):
        sliding_filter = sliding_filter.adapt_transform(buffer, threshold, density, shift)
    stride = [min(2, side) for side in patch_shape]
    return DoublySparseTransform(
        space, sliding_filter.matrix, patch_shape, stride=stride, axes=patch_axes
    )
