"""Adam in the eigenbases of each matrix's gradient covariances (SOAP, Vyas et al. 2024)."""

from collections.abc import Sequence

import torch

from ..core.arrays import Array

_MOMENTUM, _VARIANCE_DECAY, _BASIS_INTERVAL = 0.9, 0.97, 5


class _Moments:
    """The optimizer's state for one parameter. Vectors get plain Adam."""

    def __init__(self, parameter: Array) -> None:
        self._mean, self._variance = torch.zeros_like(parameter), torch.zeros_like(parameter)
        sizes = parameter.shape if parameter.ndim == 2 else ()
        self._bases = [torch.eye(n, dtype=parameter.dtype, device=parameter.device) for n in sizes]
        self._covariances = [torch.zeros_like(basis) for basis in self._bases]

    def _update_bases(self) -> None:
        bases = [torch.linalg.eigh(c.double())[1].to(c.dtype) for c in self._covariances]
        left, right = ((new.T @ old) ** 2 for new, old in zip(bases, self._bases, strict=True))
        self._bases, self._variance = bases, left @ self._variance @ right.T

    def compute_direction(self, gradient: Array, step_count: int) -> Array:
        mean = self._mean.lerp_(gradient, 1 - _MOMENTUM) / (1 - _MOMENTUM**step_count)
        if self._bases:
            for covariance, factor in zip(self._covariances, (gradient, gradient.T), strict=True):
                covariance.lerp_(factor @ factor.T, 1 - _VARIANCE_DECAY)
            if step_count % _BASIS_INTERVAL == 1:
                self._update_bases()
            gradient, mean = (self._bases[0].T @ x @ self._bases[1] for x in (gradient, mean))
        self._variance.lerp_(gradient**2, 1 - _VARIANCE_DECAY)
        direction = mean / ((self._variance / (1 - _VARIANCE_DECAY**step_count)).sqrt() + 1e-9)
        return self._bases[0] @ direction @ self._bases[1].T if self._bases else direction


class Soap:
    """Updates ``parameters`` in place."""

    def __init__(self, parameters: Sequence[Array]) -> None:
        self._pairs = [(parameter, _Moments(parameter)) for parameter in parameters]
        self._step_count = 0

    @torch.no_grad()
    def step(self, gradients: Sequence[Array], learning_rates: Sequence[float]) -> None:
        self._step_count += 1
        for (parameter, moments), gradient, rate in zip(
            self._pairs, gradients, learning_rates, strict=True
        ):
            parameter -= rate * moments.compute_direction(gradient, self._step_count)
