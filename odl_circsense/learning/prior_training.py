"""The training of a `LearnedPrior` in PyTorch, by differentiating a few iterations of its solver.

The iterates of a pool of problems persist between steps, so each step continues a nearly converged
solve. That trains the fixed point at the cost of a few iterations.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core import arrays
from ..core.arrays import Array, Shape
from ..core.patches import PatchGrid
from ..l1.reweighted import CONSTANTS as REWEIGHTING
from ..l1.reweighted import bound_squared_norm, compute_step, restore_residual, split_by_phase
from ..operators.autograd import apply_linear
from ..operators.bases import basis_matrix
from ..priors.learned import LearnedPrior
from ..priors.weight_rule import WeightRule, apply_rule
from ..solvers.analysis_pdhg import AnalysisProblem, AnalysisState, run_analysis, start_analysis
from .prior_examples import Examples, ExampleSource
from .soap import Soap


@dataclass(frozen=True)
class TrainingConstants:
    batch_pixel_count: int = 10_000
    batch_count: int = 3  # in the pool of each instrument
    update_count: int = 2  # of the weights in a step, each followed by iterations of PDHG
    warm_up_update_count: int = 5  # for a new example, without gradients
    lifetime: int = 6  # the mean number of steps for which an example stays
    pruning_interval: tuple[float, float] = (0.2, 0.6)  # as fractions of the run
    warm_up_step_count: int = 10
    matrix_rate: float = 0.4  # the learning rate of B, relative to that of the rule's matrices
    vector_rate: float = 4.0  # the same for its biases and slopes


CONSTANTS = TrainingConstants()


class _Clip(torch.autograd.Function):
    """``clip(x, -limit, limit)``, with fewer passes over memory than PyTorch's own gradient."""

    @staticmethod
    def forward(context: Any, x: Array, limit: Array) -> Array:
        clipped = torch.minimum(x, limit).clamp_(min=-limit)
        if any(context.needs_input_grad):
            context.save_for_backward((x - clipped).sign_())
        return clipped

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array, Array]:
        (signs,) = context.saved_tensors
        limit_gradient = gradient * signs
        return torch.addcmul(gradient, limit_gradient, signs, value=-1), limit_gradient


def _clip_parts(phases: Array, limits: Array, x: Array) -> Array:
    parts = _Clip.apply(torch.view_as_real(x * phases.conj()), limits)
    return torch.view_as_complex(parts) * phases


class TrainablePrior:
    """The parameters of a prior as tensors on ``device``, and the solver that uses them."""

    def __init__(self, prior: LearnedPrior, device: Any) -> None:
        def convert_array(values: np.ndarray) -> Array:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self.patch_shape, self.stride = prior.patch_shape, prior.stride
        self._dct = convert_array(basis_matrix("dct", prior.patch_shape))
        self._detail_matrix = convert_array(prior.matrix.toarray()[1:, 1:]).requires_grad_()
        self._mask = torch.ones_like(self._detail_matrix)
        rule = prior.rule._replace(slopes=np.log(prior.rule.slopes + 1e-6))
        self._rule = WeightRule._make(convert_array(values).requires_grad_() for values in rule)
        self.parameters = [self._detail_matrix, *self._rule]
        self._grids: dict[Shape, PatchGrid] = {}
        self.update_transform()

    def _build_rule(self) -> WeightRule:
        return self._rule._replace(slopes=self._rule.slopes.exp())

    def _build_matrix(self) -> Array:
        """Return B: the mean, and rows of unit norm that ignore it."""
        details = torch.nn.functional.normalize(self._detail_matrix * self._mask, dim=1)
        return torch.block_diag(torch.ones_like(details[:1, :1]), details)

    def update_transform(self) -> None:
        """Recompute W and its norm from the parameters."""
        self._rows = self._build_matrix() @ self._dct
        self.rows = arrays.to_numpy(self._rows)
        self._squared_norm = bound_squared_norm(self.rows, self.patch_shape, self.stride)

    def prune_matrix(self, density: float) -> None:
        """Keep the largest entries of B, at least one in each row."""
        with torch.no_grad():
            sizes = self._build_matrix()[1:, 1:].abs()
            sizes += sizes == sizes.amax(dim=1, keepdim=True)
            count = min(max(int(density * len(self._dct) ** 2) - 1, len(sizes)), sizes.numel())
            self._mask = torch.zeros_like(sizes)
            self._mask.view(-1)[sizes.view(-1).topk(count).indices] = 1
            self._detail_matrix *= self._mask

    def export_prior(self) -> LearnedPrior:
        rule = list(map(arrays.to_numpy, self._build_rule()))
        matrix = arrays.to_numpy(self._build_matrix())
        return LearnedPrior(matrix, self.patch_shape, self.stride, rule)

    def _build_transform(self, shape: Shape) -> Callable[[Array, bool], Array]:
        if shape not in self._grids:
            self._grids[shape] = PatchGrid(shape, self.patch_shape, self.stride)
        grid, rows = self._grids[shape], self._rows

        def extract_patches(x: Array, transpose: bool) -> Array:
            return grid.add(x) if transpose else grid.cut(x)

        def apply_transform(x: Array, transpose: bool) -> Array:
            if transpose:
                patches = arrays.product(x.reshape(-1, len(rows)), rows)
                return apply_linear(extract_patches, patches, True)
            patches = apply_linear(extract_patches, x, False)
            return arrays.product(patches, rows.T).reshape(*grid.counts, len(rows))

        return apply_transform

    def build_problem(self, source: ExampleSource, examples: Examples) -> AnalysisProblem:
        return AnalysisProblem(
            self._build_transform(tuple(examples.truth.shape)),
            self._squared_norm,
            partial(apply_linear, source.apply_forward),
            source.model.squared_norm,
            examples.data,
            examples.precision,
            source.model.relaxations,
        )

    def run_solver(
        self, problem: AnalysisProblem, state: AnalysisState, weights: Array, ages: Sequence[float]
    ) -> AnalysisState:
        """Reweight and iterate on images that are in units of the rule's scale."""
        rule = self._build_rule()
        item_weights = weights.reshape(-1, *[1] * len(self.patch_shape))
        noise = item_weights[..., None] ** 0.5
        for age in ages:
            coefficients = problem.transform(restore_residual(state, item_weights), False)
            limits = apply_rule(rule, coefficients.abs(), noise, self.patch_shape, self.stride)
            if coefficients.is_complex():
                split = split_by_phase(coefficients, limits, len(self.patch_shape))
                clip_dual: Callable[[Array], Array] = partial(_clip_parts, *split)
            else:
                clip_dual = partial(lambda limits, x: _Clip.apply(x, limits), limits)
            step = compute_step(1.0, weights, age)
            state = run_analysis(problem, state, clip_dual, step, REWEIGHTING.interval)
        return state


def _select_device(device: Any) -> Any:
    """Return the caller's device after a test; by default CUDA if that is available."""
    device = ("cuda" if torch.cuda.is_available() else "cpu") if device is None else device
    try:
        return torch.zeros(1, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"device must be available to PyTorch, got {device!r}: {error}") from error


class _Batch(NamedTuple):
    examples: Examples
    state: AnalysisState


class Trainer:
    """Takes optimizer steps on the batches of a pool, in turn."""

    def __init__(
        self,
        prior: LearnedPrior,
        sources: list[ExampleSource],
        density: float,
        learning_rate: float,
        device: Any,
    ) -> None:
        device = _select_device(device)
        self.is_pruned = False
        self.model, self._device, self._density = TrainablePrior(prior, device), device, density
        self._initial_density = max(prior.matrix.nnz / math.prod(prior.matrix.shape), density)
        if prior.matrix.nnz == prior.matrix.shape[0]:  # The identity starts without a pattern.
            self._initial_density = 1.0
        self._sources = sources * CONSTANTS.batch_count
        self._batches: dict[int, _Batch] = {}
        self._optimizer, self._learning_rate = Soap(self.model.parameters), learning_rate

    @torch.no_grad()
    def _draw_batch(self, source: ExampleSource, count: int) -> _Batch:
        examples = Examples._make(
            torch.from_numpy(values).to(self._device)
            for values in source.draw_examples(count, self.model.rows)
        )
        problem = self.model.build_problem(source, examples)
        state = start_analysis(problem, examples.initial_image)
        ages = range(CONSTANTS.warm_up_update_count)
        return _Batch(examples, self.model.run_solver(problem, state, examples.weight, ages))

    def _renew_batch(self, step_index: int) -> _Batch:
        """Replace the oldest examples of the batch that is due."""
        visit_count, index = divmod(step_index, len(self._sources))
        source = self._sources[index]
        size = max(round(CONSTANTS.batch_pixel_count / math.prod(source.shape)), 1)
        if not visit_count:
            return self._draw_batch(source, size)
        phase = visit_count + index
        count = (phase + 1) * size // CONSTANTS.lifetime - phase * size // CONSTANTS.lifetime
        if not count:
            return self._batches[index]
        old, new = self._batches[index], self._draw_batch(source, count)

        def join_fields(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
            return [torch.cat([a[count:], b]) for a, b in zip(first, second, strict=True)]

        return _Batch(
            Examples(*join_fields(old.examples, new.examples)),
            AnalysisState(*join_fields(old.state, new.state)),
        )

    def step(self, step_index: int, step_count: int) -> float:
        """Update the parameters; return the batch's RMS error in units of the rule's scale."""
        progress, (first, last) = (step_index + 1) / step_count, CONSTANTS.pruning_interval
        index = step_index % len(self._sources)
        examples, state = self._renew_batch(step_index)
        ages = [math.inf] * CONSTANTS.update_count
        with torch.enable_grad():
            self.model.update_transform()
            problem = self.model.build_problem(self._sources[index], examples)
            state = self.model.run_solver(problem, state, examples.weight, ages)
            errors = (state.image - examples.truth).abs().square().flatten(1).mean(1)
            # The offset keeps flat crops, whose errors hardly count in an image, from dominating.
            loss = (errors + errors.mean().detach() + 1e-12).log().mean()
            gradients = torch.autograd.grad(loss, self.model.parameters)
        self._batches[index] = _Batch(examples, AnalysisState(*(x.detach() for x in state)))
        rate = min(
            (step_index + 1) / CONSTANTS.warm_up_step_count, 1.5 * (1 - step_index / step_count), 1
        )
        factors = [
            CONSTANTS.matrix_rate,
            *(CONSTANTS.vector_rate if p.ndim == 1 else 1.0 for p in self.model.parameters[1:]),
        ]
        self._optimizer.step(gradients, [self._learning_rate * rate * f for f in factors])
        remaining = float(np.clip((last - progress) / (last - first), 0, 1)) ** 3
        self.model.prune_matrix(self._density + (self._initial_density - self._density) * remaining)
        self.is_pruned = not remaining
        return float(errors.detach().mean().sqrt())
