"""Pictures of atoms, transforms, kernels, convergence and results. Needs Matplotlib.

Each function returns a new figure; show it with ``matplotlib.pyplot.show`` or save it.
"""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .core import checks
from .core.iteration import Result
from .core.patches import CHANNELS
from .operators.circulant import CirculantOperator
from .operators.diagnostics import psnr
from .operators.fourier import MaskedFourierTransform
from .operators.kernel_axes import KernelAxes
from .operators.toeplitz import ToeplitzOperator
from .operators.transform import DoublySparseTransform
from .recovery.result import Reconstruction

__all__ = ["atoms", "comparison", "convergence", "fit", "sensing", "transform"]


def _figure(panels: int, width: float = 4.0) -> tuple[Figure, Any]:
    figure, axes = plt.subplots(
        1, panels, figsize=(width * panels, 4), layout="constrained", squeeze=False
    )
    return figure, axes[0]


def _show(axis: Any, values: np.ndarray, title: str, *, bar: bool = False, **options: Any) -> None:
    """Draw a curve, a grey or colour image, or the middle slice of a volume."""
    colours = [i for i, n in enumerate(values.shape) if n == 3] if values.ndim == 3 else []
    if colours and not bar:
        low, high = options.get("vmin", values.min()), options.get("vmax", values.max())
        axis.imshow(((np.moveaxis(values, colours[-1], -1) - low) / (high - low or 1)).clip(0, 1))
    elif values.ndim == 1:
        axis.plot(values)
    else:
        while values.ndim > 2:
            shortest = int(np.argmin(values.shape))
            channels = values.shape[shortest] <= CHANNELS
            values = (
                values.mean(shortest)
                if channels
                else values.take(values.shape[shortest] // 2, shortest)
            )
        image = axis.imshow(values, **{"cmap": "gray", **options})
        if bar:
            axis.figure.colorbar(image, ax=axis, shrink=0.8)
    axis.set_title(title)
    if values.ndim > 1:
        axis.set(xticks=[], yticks=[])


def _mosaic(axis: Any, patches: np.ndarray, title: str) -> None:
    """Tile patches, each scaled to its own peak; the slices of a 3D patch lie side by side."""
    patches = patches.real
    if patches.ndim > 3:
        patches = np.moveaxis(patches.reshape(len(patches), -1, *patches.shape[-2:]), 1, 2)
    patches = patches.reshape(len(patches), patches.shape[1] if patches.ndim > 2 else 1, -1)
    peaks = np.abs(patches).max(axis=(1, 2), keepdims=True)
    framed = np.pad(
        patches / np.where(peaks > 0, peaks, 1), [(0, 0), (1, 0), (1, 0)], constant_values=np.nan
    )
    count, height, width = framed.shape
    columns = max(round(math.sqrt(count * height / width)), 1)
    framed = np.pad(framed, [(0, -count % columns), (0, 0), (0, 0)], constant_values=np.nan)
    tiles = framed.reshape(-1, columns, height, width).swapaxes(1, 2).reshape(-1, columns * width)
    colours = plt.get_cmap("gray").with_extremes(bad="lightsteelblue")
    _show(axis, tiles[1:, 1:], title, cmap=colours, vmin=-1, vmax=1)


def atoms(dictionary: Any) -> Figure:
    """Draw a mosaic of the real parts of atoms: an array, a learner's result or a dictionary."""
    values = checks.array("dictionary", getattr(dictionary, "atoms", dictionary), min_ndim=2)
    figure, (axis,) = _figure(1)
    _mosaic(axis, values, f"{len(values)} atoms")
    return figure


def transform(operator: DoublySparseTransform) -> Figure:
    """Draw the rows of ``W = B Phi`` as patches, beside the non-zeros of B."""
    checks.instance("operator", operator, DoublySparseTransform)
    figure, (left, right) = _figure(2)
    _mosaic(left, operator.rows.matrix.reshape(-1, *operator.patch_shape), "Rows of W")
    sizes = np.abs(operator.matrix.toarray())
    title = f"|B|, {np.count_nonzero(sizes) / sizes.size:.0%} non-zero"
    _show(right, np.ma.masked_equal(sizes, 0), title, bar=True, cmap="viridis", norm="log")
    return figure


def sensing(operator: Any) -> Figure:
    """Draw the centred power spectrum and the mask of a circulant or Toeplitz operator.

    With a kernel for each colour or item, the power is their mean. For a `MaskedFourierTransform`,
    draw the mask alone.
    """
    checks.instance(
        "operator", operator, CirculantOperator, ToeplitzOperator, MaskedFourierTransform
    )
    has_kernel = not isinstance(operator, MaskedFourierTransform)
    figure, axes = _figure(has_kernel + (operator.mask is not None))
    if has_kernel:
        layout = KernelAxes("kernel", operator.kernel.shape, operator.source.shape, operator.axes)
        power = np.abs(np.fft.fftn(operator.kernel, axes=layout.along)) ** 2
        power = np.fft.fftshift(power.mean(tuple(layout.across)))
        decibels = 10 * np.log10(np.maximum(power / (power.max() or 1), 1e-6))
        _show(axes[0], decibels, "Power spectrum (dB)", bar=True, cmap="viridis")
    if operator.mask is not None:
        _show(
            axes[-1], operator.mask * 1.0, f"Mask, {operator.mask.mean():.0%} kept", vmin=0, vmax=1
        )
    return figure


def convergence(*results: Result, **named: Result) -> Figure:
    """Draw the ``history`` of results against the iterations; keywords label their curves."""
    figure, (axis,) = _figure(1, 5.5)
    curves = [(type(result).__name__, result) for result in results] + list(named.items())
    for label, result in curves:
        checks.instance("results", result, Result)
        axis.plot(
            np.linspace(1, result.niter, len(result.history)), result.history, ".-", label=label
        )
    values = np.concatenate([[], *(result.history for _, result in curves)])
    if values.size and 0 < 10 * values.min() < values.max():
        axis.set_yscale("log")
    axis.set(xlabel="iteration", ylabel="history")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axis.legend()
    return figure


def fit(result: Reconstruction) -> Figure:
    """Draw the residual of `reconstruct`, and the held-out loss of each weight that it tried.

    The residual should look like noise; rejected measurements are left out of it.
    """
    checks.instance("result", result, Reconstruction)
    figure, axes = _figure(2, 5.0)
    residual = np.where(result.outliers, 0, result.residual)
    title = f"Residual, misfit {result.misfit:.2f}, {result.outliers.sum()} rejected"
    _show(axes[0], np.abs(residual) if np.iscomplexobj(residual) else residual, title, bar=True)
    for choice in result.choices:
        (line,) = axes[1].plot(*choice.curve.T, ".-")
        if choice.weight:
            axes[1].axvline(choice.weight, color=line.get_color(), linestyle=":")
    axes[1].set(xscale="log", xlabel="weight", ylabel="held-out loss", title="Selection")
    return figure


def comparison(truth: Any, result: Any) -> Figure:
    """Draw the truth, a result or image on the same grey scale, and the error.

    Complex images are drawn as magnitudes. The PSNR takes the truth's largest modulus as its peak.
    """
    truth = checks.array("truth", truth)
    values = checks.array("result", getattr(result, "x", result), shape=truth.shape)
    error = np.abs(values - truth)
    quality = psnr(values, truth)
    truth, values = (np.abs(v) if np.iscomplexobj(v) else v for v in (truth, values))
    figure, axes = _figure(3)
    scale = {"vmin": truth.min(), "vmax": truth.max()}
    _show(axes[0], truth, "Truth", bar=False, **scale)
    _show(axes[1], values, f"Result, {quality:.2f} dB", bar=False, **scale)
    _show(axes[2], error, "Absolute error", bar=True, cmap="magma", vmin=0)
    return figure
