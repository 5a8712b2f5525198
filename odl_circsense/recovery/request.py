"""The arguments of `reconstruct`, checked and on plain arrays."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks, spaces
from ..core.arrays import Shape
from ..core.iteration import Callback, Run
from ..core.patches import CHANNELS
from ..core.spaces import Layout, Space
from ..noise.poisson import Poisson, check_noise, describe_noise
from ..operators.base import ArrayOperator
from ..operators.batch import Index
from ..operators.diagonal import Diagonal
from ..operators.foreign import as_matrix
from ..operators.transform import DoublySparseTransform
from ..structure.grid import BOUNDARIES
from .constants import CONSTANTS
from .measurements import Measurements, build_measurements, find_batch_axes, find_split_axes
from .prior_set import PriorSet, check_prior
from .problem import Bounds, Problem
from .select import Selection, SelectionOptions
from .settings import ImageSettings, Settings

_EXTRA_ITERATIONS = 200  # after the schedule


def _check_transform(transform: Any, operator: ArrayOperator, prior: Any, axes: Any) -> None:
    checks.instance("transform", transform, DoublySparseTransform)
    if transform.source.shape != operator.source.shape:
        raise ValueError(
            f"transform must act on images of shape {operator.source.shape}, "
            f"got {transform.source.shape}"
        )
    if arrays.is_complex(transform.rows.matrix) and not operator.source.is_complex:
        raise ValueError("transform must be real for a real image, got a complex one")
    if axes is not None:
        raise ValueError(f"axes must be left out with a transform, which has its own, got {axes}")
    if prior is not None:
        raise ValueError(f"prior must be left out with a transform, which is one, got {prior!r}")
    transform.inverse  # noqa: B018  (raises if it is singular)


def _choose_patch_axes(measurements: Measurements) -> Shape:
    """Span all but the batch axes. Channels are spanned unless their scales differ widely."""
    operator = measurements.operator
    batch_axes = find_batch_axes(operator, CHANNELS + 1)
    if (all_batch_axes := find_batch_axes(operator)) != batch_axes:
        items = dict(enumerate(measurements.split_items(all_batch_axes)))
        variances: dict[tuple[Any, ...], float] = {}
        for index, item in items.values():
            channel = tuple(index[axis] for axis in all_batch_axes if axis not in batch_axes)
            variances[channel] = variances.get(channel, 0.0) + float(
                np.var(item.values / item.factors)
            )
        if max(variances.values()) > CONSTANTS.max_channel_ratio**2 * min(variances.values()):
            batch_axes = all_batch_axes
    return tuple(axis for axis in range(len(operator.source.shape)) if axis not in batch_axes)


def _check_bounds(bounds: Any, nonnegative: bool, layout: Layout) -> Bounds:
    low, high = checks.bounds(bounds, layout.shape)
    if nonnegative:
        low, high = checks.bounds((np.maximum(low, 0), high), layout.shape)
    if layout.is_complex and ((low != high) & (np.isfinite(low) | np.isfinite(high))).any():
        raise ValueError(
            f"{'nonnegative' if nonnegative else 'bounds'} needs a real space, got a complex one, "
            "on which bounds can only mark known pixels by low == high"
        )
    low, high = (np.broadcast_to(side, layout.shape) if side.ndim else side for side in (low, high))
    return low, high


def _get_image_space(layout: Layout, operator: ArrayOperator) -> Space:
    """Return the domain, or one tensor space for the stacked images of a diagonal operator."""
    if isinstance(operator, Diagonal) and layout.parts:
        if len({part.shape for part in layout.parts}) > 1:
            raise ValueError(
                "the parts of forward must act on images of one shape, got "
                f"{[part.shape for part in layout.parts]}; reconstruct each by itself"
            )
        return spaces.unweighted(layout.leaf, layout.shape, complex_=layout.is_complex)
    return spaces.checked("the domain of forward", layout.space)


class Request:
    """One call of `reconstruct`, whose arguments it takes.

    ``space`` is a tensor space for the whole image, and ``options`` apply to each of its items.
    """

    def __init__(
        self,
        forward: odl.Operator,
        data: Any,
        *,
        settings: Settings | None,
        noise: Any,
        prior: Any,
        strength: float,
        bounds: Any,
        boundary: str,
        transform: DoublySparseTransform | None,
        effort: str,
        data_weights: Any,
        nonnegative: bool,
        init: Any,
        axes: Any,
        density: float,
        maxiter: int | None,
        tol: float,
        callback: Callback,
        progress: bool | None,
    ) -> None:
        checks.choice("effort", effort, ["normal", "high"])
        checks.choice("boundary", boundary, ["auto", *BOUNDARIES])
        check_prior(prior)
        self.strength = checks.number("strength", strength, positive=True)
        self.density = checks.number("density", density, positive=True, high=1)
        self.run = Run(
            "reconstruct",
            _EXTRA_ITERATIONS if maxiter is None else maxiter,
            tol,
            callback,
            progress,
        )
        self._schedule_length = None if maxiter is None else math.ceil(0.9 * self.run.maxiter)
        self.settings, self.transform = settings, transform
        if settings is not None:
            checks.instance("settings", settings, Settings)
            noise, bounds = settings.complete_arguments(noise, bounds, data_weights, boundary)
            axes, effort = None if transform else settings.axes, settings.effort

        operator = as_matrix("forward", forward)
        self.layout, data_shape = operator.source, operator.target.shape
        weights = checks.data_weights(1.0 if data_weights is None else data_weights, data_shape)
        self.data = arrays.to_numpy(operator.read_data(data, weights))
        noise = check_noise(noise, is_complex=operator.target.is_complex)
        self._poisson = noise if isinstance(noise, Poisson) else None
        background = checks.nonnegative("background", getattr(noise, "background", 0.0), data_shape)
        self._measurements = build_measurements(operator, self.data, weights, background)
        base_operator, shape = self._measurements.operator, self.layout.shape
        self.space = _get_image_space(self.layout, base_operator)
        if not len(self._measurements.rows):
            raise ValueError("forward is zero on all rows with data_weights > 0")
        self._bounds = _check_bounds(
            (None, None) if bounds is None else bounds, nonnegative, self.layout
        )
        self.init = (
            None
            if init is None
            else arrays.to_numpy(self.layout.read("init", getattr(init, "x", init)))
        )

        if transform is not None:
            _check_transform(transform, base_operator, prior, axes)
            self.patch_axes: Shape = transform.axes
        elif axes is None:
            self.patch_axes = _choose_patch_axes(self._measurements)
        else:
            self.patch_axes = tuple(sorted(checks.axes(axes, np.size(axes), shape, "a patch")))
        self._split_axes = find_split_axes(base_operator, self.patch_axes)
        self._batch_shape = tuple(shape[axis] for axis in self._split_axes)
        kept_axes = [axis for axis in range(len(shape)) if axis not in self._split_axes]
        item_axes = tuple(map(kept_axes.index, self.patch_axes))
        if transform is not None:
            space = odl.tensor_space(
                [shape[a] for a in kept_axes], dtype=self.space.dtype_identifier
            )
            arguments = space, transform.matrix, transform.patch_shape
            prior = DoublySparseTransform(*arguments, basis=transform.basis, axes=item_axes)
        self.options = SelectionOptions(
            describe_noise(
                noise,
                self._measurements.values,
                has_data_weights=not np.isin(weights, (0, 1)).all(),
            ),
            noise if isinstance(noise, float) else None,
            None if boundary == "auto" else boundary,
            PriorSet(prior, item_axes, effort, self.layout.is_single),
            self.run.update_progress,
        )
        if settings and len(settings.images) not in (1, math.prod(self._batch_shape)):
            raise ValueError(
                f"settings must hold 1 or {math.prod(self._batch_shape)} images, one for each item "
                f"of the batch, got {len(settings.images)}"
            )

    def iterate_problems(self) -> Iterator[tuple[int, Index, Problem]]:
        """Yield the number, the image index and the problem of each item that has data."""
        for index, item in self._measurements.split_items(self._split_axes):
            low, high = (bound[index] if bound.ndim else bound for bound in self._bounds)
            position = [entry for entry in index if isinstance(entry, int)]
            number = int(np.ravel_multi_index(position, self._batch_shape)) if position else 0
            yield number, index, Problem(item, (low, high), self._poisson)

    def adjust_settings(self, settings: ImageSettings) -> ImageSettings:
        """Apply ``strength`` and ``maxiter``."""
        count = self._schedule_length or settings.iteration_count
        return replace(settings.scale_weights(self.strength, self.strength), iteration_count=count)

    def get_max_iterations(self, settings: ImageSettings) -> int:
        return self.run.maxiter + (0 if self._schedule_length else settings.iteration_count)

    def collect_settings(self, selections: dict[int, Selection]) -> Settings:
        """Return the settings of the whole call. An item without data gets those of another."""
        first = next(iter(selections.values()))
        items = (selections.get(number, first) for number in range(math.prod(self._batch_shape)))
        low, high = (
            float(side) if not side.ndim and np.isfinite(side) else None for side in self._bounds
        )
        return Settings(
            images=tuple(item.settings for item in items),
            axes=self.patch_axes,
            effort=self.options.prior_set.effort,
            bounds=None if any(side.ndim for side in self._bounds) else (low, high),
        )
