"""The tuned constants of the noise models."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NoiseConstants:
    error_correlation_length: float = 4.0  # pixels or detectors
    background_fraction: float = 0.9  # of the smooth error; the rest determines the mean intensity
    min_count_fraction: float = 0.1  # of the counts of the darkest part of the image
    max_curvature_ratio: float = 4.0  # observed over expected, in the Poisson likelihood
    min_offset_variance: float = 0.05  # relative to that of the noise
    min_coil_correlation: float = 0.25  # white noise shows up to 0.2


CONSTANTS = NoiseConstants()
