"""Row selection in near-linear time, on a shift-invariant model of the Gram matrix of the rows.

For ``G = C Psi Psi^H C^H`` with the diagonal ``e``, the objective of a set of rows is
``sum_i (e[i]^2 - 2 e[i]) + sum_{i != j} |G[i, j]|^2``. The model takes
``|G[i, j]|^2 = a[i] a[j] w[i - j]``, where ``w`` follows from the power spectra of the kernel and
the dictionary, and ``a`` is the relative row energy, which varies with the position in a tile
and along a Toeplitz kernel. The sum over pairs is then one convolution of the mask with ``w``.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..core import fft, spectra
from ..core.arrays import Shape
from ..core.iteration import Run
from ..core.threads import compiled
from ..operators.base import ArrayOperator
from ..operators.convolution import Convolution
from ..operators.dictionary import PatchDictionary
from ..operators.foreign import probe
from .quadratic import apply_covariance
from .sampling import kernel_from_spectrum, random_phases

_PROBE_ENTRIES = 2**19  # in all probes of the dictionary's spectrum together
_MIN_STENCIL_WEIGHT = 1e-3  # relative to the largest weight
_MAX_STENCIL_ROWS = 256  # selected rows that a stencil covers on average
_NEIGHBOUR_ROWS = 8  # the same for the neighbourhood in which a row looks for a better position
_DISTANT_CANDIDATES = 4
_STALL_WINDOW = 3


class _Stencil(NamedTuple):
    """Non-negative periodic ``lags`` of shape ``(count, ndim)``, and ``w`` at each."""

    lags: np.ndarray
    weights: np.ndarray


@compiled
def _shift_indices(index: int, shape: np.ndarray, lags: np.ndarray, out: np.ndarray) -> None:
    """Write the flat indices at periodic ``lags`` from a flat ``index`` to ``out``."""
    out[:] = 0
    stride = 1
    for axis in range(len(shape) - 1, -1, -1):
        size = shape[axis]
        coordinate = index // stride % size
        for k in range(len(lags)):
            shifted = coordinate + lags[k, axis]
            out[k] += stride * (shifted - size if shifted >= size else shifted)
        stride *= size


@compiled
def _move_rows(
    rows: np.ndarray,
    distant_candidates: np.ndarray,
    mask: np.ndarray,
    overlaps: np.ndarray,
    row_costs: np.ndarray,
    amplitudes: np.ndarray,
    shape: np.ndarray,
    neighbourhood: _Stencil,
    stencil: _Stencil,
    min_decrease: float,
) -> None:
    """Move each of ``rows`` to its cheapest free candidate; update ``mask`` and ``overlaps``."""
    neighbours = np.empty(len(neighbourhood.lags), np.intp)
    affected = np.empty(len(stencil.lags), np.intp)
    for position, old in enumerate(rows):
        new, min_cost = old, row_costs[old] + 2 * amplitudes[old] * overlaps[old] - min_decrease
        _shift_indices(old, shape, neighbourhood.lags, neighbours)
        for k in range(len(neighbours) + distant_candidates.shape[1]):
            if k < len(neighbours):
                candidate, self_overlap = neighbours[k], amplitudes[old] * neighbourhood.weights[k]
            else:  # omitting the row's own overlap can only overestimate the cost
                candidate, self_overlap = distant_candidates[position, k - len(neighbours)], 0.0
            if not mask[candidate]:
                overlap = overlaps[candidate] - self_overlap
                cost = row_costs[candidate] + 2 * amplitudes[candidate] * overlap
                if cost < min_cost:
                    new, min_cost = candidate, cost
        if new != old:
            mask[old], mask[new] = False, True
            for row, amplitude in (old, -amplitudes[old]), (new, amplitudes[new]):
                _shift_indices(row, shape, stencil.lags, affected)
                for k in range(len(affected)):
                    overlaps[affected[k]] += amplitude * stencil.weights[k]


def _count_probes(dictionary: ArrayOperator) -> int:
    return min(max(_PROBE_ENTRIES // dictionary.target.size, 2), 64)


def estimate_power_spectrum(dictionary: ArrayOperator, rng: np.random.Generator) -> np.ndarray:
    """Estimate the diagonal of ``Psi Psi^H`` in the Fourier basis, by Hutchinson's method.

    The probes have a flat spectrum, so the estimate is exact if that matrix is circulant.
    """
    shape, real = dictionary.target.shape, not dictionary.target.is_complex
    probe_count = _count_probes(dictionary)
    total = np.zeros(shape)
    for _ in range(probe_count):
        phases = random_phases(shape, rng, real=real)
        response = apply_covariance(dictionary, kernel_from_spectrum(phases, real=real))
        total += (phases.conj() * fft.dft(response)).real
    return total / probe_count


def _estimate_energy_modulation(
    convolve: fft.Filter, dictionary: PatchDictionary, shape: Shape, rng: np.random.Generator
) -> np.ndarray:
    """Estimate the factor by which a row's energy depends on its position modulo the stride.

    Two independent estimates from white coefficients tell how much of their variation is signal.
    """
    periods = [min(stride, size) for stride, size in zip(dictionary.stride, shape, strict=True)]
    residues = np.ix_(*(np.arange(n) % period for n, period in zip(shape, periods, strict=True)))
    labels = np.ravel_multi_index(residues, periods).ravel()
    sums = np.zeros((2, math.prod(periods)))
    for index in range(2 * _count_probes(dictionary)):
        response = convolve(dictionary.apply(probe(dictionary.source, rng)))
        sums[index % 2] += np.bincount(labels, np.abs(response).ravel() ** 2)
    if not sums.all():
        return np.ones(shape)
    means = sums / np.bincount(labels)
    first, second = means / means.mean(axis=1, keepdims=True) - 1
    deviations = (first + second) / 2
    signal_fraction = max(first @ second, 0) / (deviations @ deviations or 1.0)
    return (1 + signal_fraction * deviations)[labels].reshape(shape)


class _StationaryModel:
    """The terms of the objective on the periodic grid of the taps, which contains the output."""

    def __init__(
        self,
        operator: Convolution,
        item_taps: np.ndarray,
        dictionary: ArrayOperator,
        rng: np.random.Generator,
    ) -> None:
        self.shape: Shape = item_taps.shape[1:]
        self.output_region = tuple(map(slice, operator.output_extent))
        power = spectra.resampled(estimate_power_spectrum(dictionary, rng), self.shape)
        row_costs, squared_energies = np.zeros((2, *operator.output_extent))
        self.weights = np.zeros(self.shape)
        for taps in item_taps:
            spectrum = fft.dft(taps)
            lags = np.abs(fft.inverse_dft(np.abs(spectrum) ** 2 * power, self.shape))
            energies = np.full(operator.output_extent, lags.flat[0])
            if operator.extent != self.shape:  # each row of a Toeplitz matrix has its own taps
                filtered = fft.inverse_dft(spectrum * np.sqrt(power.clip(0)), self.shape)
                sum_taps = fft.Filter(
                    np.abs(filtered) ** 2, operator.extent, real=True, window=energies.shape
                )
                energies = sum_taps(np.ones(operator.extent))
            if isinstance(dictionary, PatchDictionary):
                real = not (operator.target.is_complex or dictionary.target.is_complex)
                convolve = fft.Filter(taps, operator.extent, real=real, window=energies.shape)
                energies *= _estimate_energy_modulation(convolve, dictionary, energies.shape, rng)
            row_costs += energies**2 - 2 * energies
            squared_energies += energies**2
            self.weights += np.mean(energies**2) * (lags / (lags.flat[0] or 1.0)) ** 2
        self.weights.flat[0] = 0
        self._convolve = fft.Filter(self.weights, self.shape, real=True)
        self.row_costs = self.embed(row_costs, np.inf)
        self.amplitudes = self.embed(np.sqrt(squared_energies / (squared_energies.mean() or 1.0)))

    def embed(self, values: np.ndarray, fill_value: float = 0) -> np.ndarray:
        """Return values on the output as a flat array on the grid."""
        grid = np.full(self.shape, fill_value, values.dtype)
        grid[self.output_region] = values
        return grid.ravel()

    def evaluate(self, mask: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective of a flat mask of probabilities, and ``w * (a mask)``."""
        weighted = self.amplitudes * mask
        overlaps = self._convolve(weighted.reshape(self.shape)).ravel()
        rows = np.flatnonzero(mask)
        return float(self.row_costs[rows] @ mask[rows] + weighted @ overlaps), overlaps

    def build_stencil(self, ranks: np.ndarray, count: int) -> _Stencil:
        """Return the stencil of the ``count`` lags of lowest rank."""
        indices = np.sort(np.argpartition(ranks, count - 1, axis=None)[:count])
        lags = np.column_stack(np.unravel_index(indices, self.shape))
        return _Stencil(lags, self.weights.ravel()[indices])


def search_stationary(
    operator: Convolution,
    item_taps: np.ndarray,
    dictionary: ArrayOperator,
    rows: np.ndarray,
    run: Run,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the best mask and its objective after each sweep, and set ``run.converged``.

    A sweep updates the overlaps only at the largest weights, and an FFT then makes them exact. If
    the omitted weights made the objective rise, the sweep is undone and later ones move fewer rows.
    """
    model = _StationaryModel(operator, item_taps, dictionary, rng)
    outputs = np.flatnonzero(model.embed(np.ones(operator.output_extent)))
    ratio, weights = len(rows) / len(outputs), model.weights
    significant_count = int(np.count_nonzero(weights > _MIN_STENCIL_WEIGHT * weights.max()))
    stencil = model.build_stencil(-weights, min(significant_count, int(_MAX_STENCIL_ROWS / ratio)))
    offsets = np.ix_(*(np.fft.fftfreq(size, 1 / size) for size in model.shape))
    neighbourhood = model.build_stencil(
        reduce(np.add, map(np.square, offsets)), min(int(_NEIGHBOUR_ROWS / ratio), weights.size)
    )
    min_decrease = 1e-12 * (np.abs(model.row_costs[outputs]).max() + weights.sum())
    random_objective, _ = model.evaluate(model.embed(np.full(operator.output_extent, ratio)))

    mask = np.zeros(weights.size, bool)
    mask[outputs[rows]] = True
    objective, overlaps = model.evaluate(mask)
    move_count, decreases = len(rows), []
    while run.active:
        trial_mask = mask.copy()
        _move_rows(
            rng.permutation(np.flatnonzero(mask))[:move_count],
            rng.choice(outputs, (move_count, _DISTANT_CANDIDATES)),
            trial_mask,
            overlaps.copy(),
            model.row_costs,
            model.amplitudes,
            np.array(model.shape),
            neighbourhood,
            stencil,
            min_decrease,
        )
        trial_objective, trial_overlaps = model.evaluate(trial_mask)
        if trial_objective <= objective:
            decreases.append(objective - trial_objective)
            mask, objective, overlaps = trial_mask, trial_objective, trial_overlaps
        else:
            move_count = max(move_count // 4, 1)
        yield mask.reshape(model.shape)[model.output_region], objective
        threshold = run.tol * max(random_objective - objective, 0)
        recent = decreases[-_STALL_WINDOW:]
        run.converged = run.tol > 0 and len(recent) == _STALL_WINDOW and max(recent) <= threshold
