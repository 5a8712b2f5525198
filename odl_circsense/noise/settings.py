"""The parameters of a noise model."""

from dataclasses import dataclass

from ..core import checks


@dataclass(frozen=True, kw_only=True)
class NoiseSettings:
    """The likelihood of the data, in the caller's units.

    For Gaussian noise, measurement ``i`` of channel ``c`` has the relative variance
    ``(1 / data_weights[i] + variance_floor) * channel_variances[c]``.

    Attributes
    ----------
    likelihood : {"gaussian", "poisson"}
    std : float
        The standard deviation at a data weight of one. Zero means that the data are fitted exactly.
    has_data_weights : bool
        Whether ``data_weights`` were given; the regularization weights depend on their unit.
    gain, read_noise, background
        Those of `Poisson`. ``background`` is None if it was an array.
    variance_floor : float
        The variance of the model's own error. It scales with the squared norm of each row.
    channel_variances : tuple of float
        One factor for each colour, coil or sensor; empty if there is one channel.
    coil_correlation : tuple
        The rows of the coils' correlation matrix, as real and imaginary parts; empty if white.
    detector_offset_variance : float
        The variance of each detector's offset, relative to that of the noise.
    has_background_error : bool
        Whether a smooth additive error, such as stray light, is left unfitted.
    """

    likelihood: str = "gaussian"
    std: float = 0.0
    has_data_weights: bool = False
    gain: float = 1.0
    read_noise: float = 0.0
    background: float | None = 0.0
    variance_floor: float = 0.0
    channel_variances: tuple[float, ...] = ()
    coil_correlation: tuple[tuple[float, ...], ...] = ()
    detector_offset_variance: float = 0.0
    has_background_error: bool = False

    def __post_init__(self) -> None:
        checks.choice("likelihood", self.likelihood, ["gaussian", "poisson"])
        for name in "std", "read_noise", "variance_floor", "detector_offset_variance":
            checks.number(name, getattr(self, name))
        for variance in self.channel_variances:
            checks.number("channel_variances", variance, positive=True)
