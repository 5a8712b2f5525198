"""Fourier sampling: coils are channels, and all coils sample a point of k-space together."""

from functools import cached_property

import numpy as np

from ..operators.encoding import Encoding
from .base import CONSTANTS, Structure

_OCTAVE_COUNT = 4


class FourierStructure(Structure):
    """Cartesian samples of k-space."""

    operator: Encoding

    def get_block_coordinates(self) -> list[np.ndarray]:
        frequencies = [np.ravel(values) for values in self.operator.frequencies]
        sample_indices = self.rows % len(frequencies[0])
        return [np.rint(values[sample_indices]).astype(int) for values in frequencies]

    @cached_property
    def channel_labels(self) -> np.ndarray | None:
        if self.operator.coil_maps is None:
            return None
        return self.rows // (self.operator.target.size // len(self.operator.coil_maps))

    @cached_property
    def coil_count(self) -> int:
        count = 1 if self.operator.coil_maps is None else len(self.operator.coil_maps)
        if len(self.rows) % count:
            return 1
        sample_indices = (self.rows % (self.operator.target.size // count)).reshape(count, -1)
        return count if (sample_indices == sample_indices[0]).all() else 1


class NonuniformStructure(FourierStructure):
    """Non-Cartesian samples of k-space."""

    cg_tolerance = CONSTANTS.nonuniform_cg_tolerance

    @cached_property
    def channel_labels(self) -> np.ndarray:
        """Each octave of each coil is a channel: trajectory errors grow towards the centre."""
        extents = zip(self.get_block_coordinates(), self.operator.extent, strict=True)
        radii = np.sqrt(sum((2 * frequencies / size) ** 2 for frequencies, size in extents))
        octaves = np.floor(-np.log2(radii + 1e-9)).clip(0, _OCTAVE_COUNT - 1).astype(int)
        coils = super().channel_labels
        return octaves if coils is None else _OCTAVE_COUNT * coils + octaves
