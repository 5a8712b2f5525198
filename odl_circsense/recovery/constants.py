"""The tuned constants of `reconstruct`.

They were chosen on ``bsds300/train`` and on the default seeds of the instrument suites.
Thresholds and changes are relative to the image scale of `compute_image_scale`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RecoveryConstants:
    crop_pixel_count: int = 120**2
    large_blur_factor: float = 1.5  # on a crop's patch weight, for errors of a real PSF
    # The data term
    max_cg_iterations: int = 20
    initial_smoothing: float = 0.1
    sqrt_offset_quantile: float = 0.1
    max_channel_ratio: float = 4.0  # channels whose scales differ more are separate problems
    coil_refit_count: int = 2
    # Outliers
    outlier_threshold: float = 5.0  # standard deviations
    min_outlier_ratio: float = 0.1  # residual over the predicted signal
    min_spike_energy: float = 0.02  # of one k-space sample, relative to that of all noise
    gross_outlier_factor: float = 30.0  # on the initial weight
    max_outlier_passes: int = 3
    # Total variation
    initial_weight: float = 0.1
    tv_threshold: float = 0.35
    tv_iteration_count: int = 4  # between tests for outliers or for convergence
    min_loss_reduction: float = 0.04  # in two iterations of a trial
    trial_tolerance: float = 0.05  # the change in those two iterations
    tv_tolerance: float = 0.02  # the change in tv_iteration_count iterations of the final solve
    continuation_factor: float = 0.45  # on the weight, in each iteration of the final solve
    # The other priors
    initial_threshold: float = 0.8
    min_threshold: float = 0.065
    penalty_per_mean_gain: float = 1.5  # two terms of the highest penalty parameter
    penalty_per_min_gain: float = 5.0
    shared_iteration_count: int = 6  # before the trials
    trial_iteration_count: int = 4
    min_iteration_count: int = 8
    max_iteration_count: int = 20
    iteration_scale: float = 2.3  # iterations if each pixel is measured and has a gradient
    min_work: int = 20 * 150**2  # iterations times pixels; small images get all iterations
    max_drift: float = 0.015  # low-frequency change in an iteration, above which thresholds stay
    tiny_pixel_count: int = 2560  # smaller problems get proportionally more iterations
    noiseless_factor: int = 2  # on the iterations, and inversely on the last threshold
    high_effort_factor: int = 5  # on the iterations
    initial_smoothing_std: float = 0.5  # pixels, of the filter for low counts
    # Defaults of the comparison of candidates
    patch_blend_weight: float = 0.75
    refinement_blend_weight: float = 0.6
    model_blend_slope: float = 2.0
    boundary_evidence: float = 0.15  # log-posterior per boundary pixel that removes the padding
    max_boundary_loss: float = 0.15  # increase of the validation loss per boundary pixel
    min_border_gain: float = 1.1  # by which a false zero boundary brightens a border pixel
    max_border_excess: float = 0.7  # of that brightening
    # Diagnostics
    max_misfit: float = 1.35  # correct models stay below 1.2
    max_noise_ratio: float = 3.0  # residual over the noise level of given settings
    max_local_misfit_ratio: float = 1.4
    discretization_error: float = 0.02  # relative to the data
    min_explained_loss: float = 0.45  # wrong random kernels explain up to 0.37


CONSTANTS = RecoveryConstants()
