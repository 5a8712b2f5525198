"""The tuned constants of validation and selection."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionConstants:
    validation_fraction: float = 0.1  # of the measurements that are held out
    max_validation_count: int = 10_000  # above it the fraction falls, to a quarter at least
    thinning_fraction: float = 0.2  # of the photons
    min_measurement_count: int = 80
    max_outlier_excess: float = 0.02  # fraction of the validation set
    weight_step: float = 2.5  # between consecutive weights of a search
    min_z_score: float = 0.5  # standard errors by which a step must lower the loss to count
    max_z_score: float = 2.0  # standard errors by which a rise of the loss ends a search
    smoothness_bias: float = 0.25  # exponent of the prior that favours higher weights
    interpolation_ratio: float = 0.01  # training error over validation error
    near_interpolation_ratio: float = 0.15
    underfitting_ratio: float = 1.15  # the same ratio, above which the residual holds signal
    overfitting_ratio: float = 0.9  # estimated noise over stated noise
    blend_prior_std: float = 0.25
    min_blend_weight: float = 0.2


CONSTANTS = SelectionConstants()
