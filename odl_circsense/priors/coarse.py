"""The patch prior on coarse scales, which patches of a few pixels do not constrain."""

import math

import numpy as np
import scipy.fft

from ..core.arrays import Array
from ..core.patches import PatchBufferLayout
from .sliding import SlidingFilter

_DOWNSAMPLING_FACTOR = 4
_PATCH_SIDE = 4


class CoarseFilter:
    """Shrinks patches of copies of the image that are 4, 16, ... times smaller.

    It removes the low-frequency artifacts of missing low frequencies. One-dimensional signals get
    none, since their patches are long enough.
    """

    def __init__(self, layout: PatchBufferLayout) -> None:
        self._shape, self._axes = layout.shape, layout.get_buffer_axes(layout.spatial_axes)
        self._filters: list[tuple[SlidingFilter, Array]] = []
        shape, min_size = layout.shape, 2 * _DOWNSAMPLING_FACTOR * _PATCH_SIDE
        while axes := [a for a in self._axes if shape[a] >= min_size and len(self._axes) > 1]:
            shape = tuple(
                n // _DOWNSAMPLING_FACTOR if a in axes else n for a, n in enumerate(shape)
            )
            coarse_layout = PatchBufferLayout(shape, axes, is_complex=False)
            # A band with a sharp edge would ring, and removing that ringing would add stripes.
            angles = (np.arange(n) * (np.pi / 2 / n) * (a in axes) for a, n in enumerate(shape))
            taper = np.float32(1) * math.prod(np.cos(a, dtype="f4") for a in np.ix_(*angles))
            self._filters.append(
                (SlidingFilter(coarse_layout, axes, (_PATCH_SIDE,) * len(axes), 1), taper)
            )

    def shrink_patches(self, buffer: np.ndarray, threshold: float, shift: int) -> np.ndarray:
        if not self._filters:
            return buffer
        options = {"axes": self._axes, "norm": "ortho"}
        spectrum = scipy.fft.dctn(buffer.reshape(self._shape), **options)
        for scale, taper in self._filters:
            band = spectrum[tuple(map(slice, scale.layout.image_shape))]
            coarse = scale.layout.flatten_image(scipy.fft.idctn(taper * band, **options))
            change = scale.layout.restore_image(
                scale.shrink_patches(coarse, threshold, shift) - coarse
            )
            band += taper * scipy.fft.dctn(change, **options)
        return scipy.fft.idctn(spectrum, overwrite_x=True, **options).ravel()
