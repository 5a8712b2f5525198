"""Tell the k-space mask of a volume from a stack of masks, one for each frame."""

import warnings

import numpy as np

from ..core.arrays import Shape

# Samples in the inner half of an axis over those in the outer half. Masks for frames have 1, give
# or take a tenth; `variable_density_mask` has 1.5 or more on each axis, up to a ratio of 0.5.
_CENTRED = 1.4
_EVEN = 1.15


def _centre_preference(mask: np.ndarray, axis: int) -> float:
    counts = np.count_nonzero(np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1), axis=1)
    outwards = counts[np.argsort(np.abs(np.arange(len(counts)) - len(counts) // 2), stable=True)]
    inner, outer = (np.median(half) for half in np.array_split(outwards, 2))
    return float(inner / outer) if outer else np.inf


def check_volume(mask: np.ndarray, axes: Shape) -> None:
    """Object if one of ``axes``, which the caller did not name, may be time.

    A mask that is denser at the centre of every axis is that of a volume. One that is so on some
    axes, but changes at an even density along another, is refused. Any other gets a warning.
    """
    long_axes = [i for i, n in enumerate(mask.shape) if n > 1]
    if len(long_axes) < 3:
        return
    preference = {i: _centre_preference(mask, i) for i in long_axes}
    doubtful = [i for i in long_axes if preference[i] < _CENTRED]
    if not doubtful:
        return
    changing = [i for i in doubtful if preference[i] < _EVEN and np.diff(mask, axis=i).any()]
    frames = axes[(changing or doubtful)[0]]
    spellings = (
        f"pass axes={tuple(axis for axis in axes if axis != frames)} for one mask for each frame "
        f"or slice on axis {frames}, or axes={axes} for a {len(axes)}D transform"
    )
    if changing and len(doubtful) < len(long_axes):
        raise ValueError(
            f"axes must be given, since the mask of shape {mask.shape} looks like a stack of "
            f"frames, got None; {spellings}"
        )
    warnings.warn(
        f"the mask of shape {mask.shape} is taken for that of a volume, and all of its axes are "
        f"transformed; {spellings}",
        stacklevel=3,
    )
