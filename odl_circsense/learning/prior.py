"""A transform and its weight rule, trained for the reconstruction error."""

import importlib.util
import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Shape
from ..core.iteration import Callback, Result, Run, Seed
from ..core.patches import CHANNELS, spatial_axes
from ..operators.algebra import Identity
from ..operators.base import ArrayOperator
from ..operators.foreign import as_matrix
from ..priors.learned import LearnedPrior
from ..priors.weight_rule import MAX_WEIGHT, WeightRule
from .prior_examples import ExampleSource, TrainingImages

_DEFAULT_SIZES = {1: (16, 1, 512), 2: (5, 1, 40), 3: (4, 2, 20)}  # patch side, stride, crop side
_HIDDEN_WIDTH = 64
_MAX_PATCH_SIZE = 1024
_STALL_WINDOW = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class PriorResult(Result):
    """What `learn_prior` returns.

    ``history`` is the RMS error of each step's random batch, relative to the images' contrast.

    Attributes
    ----------
    prior : LearnedPrior
    """

    prior: LearnedPrior


def _build_initial_prior(
    patch_shape: Shape, stride: Shape, rng: np.random.Generator
) -> LearnedPrior:
    """Return the DCT, with a logarithmic penalty whose weight rises with the frequency."""
    size = math.prod(patch_shape)
    frequencies = np.linalg.norm(
        np.indices(patch_shape).reshape(-1, size) / np.array(patch_shape)[:, None], axis=0
    )
    weights = (frequencies.clip(0.05) / frequencies.mean()) ** 0.7
    rule = WeightRule._make(
        rng.uniform(-1, 1, shape) / math.sqrt(shape[0])
        for shape in WeightRule.get_shapes(size, _HIDDEN_WIDTH)
    )
    rule = rule._replace(
        output_matrix=rule.output_matrix / 10,
        output_bias=np.log(1.5 * weights / MAX_WEIGHT),
        slopes=np.full(size, 0.5),
    )
    return LearnedPrior(np.eye(size), patch_shape, stride, rule)


def _read_images(images: Any, ndim: int | None) -> list[np.ndarray]:
    """Return arrays of ``ndim`` axes; further axes hold channels or separate examples."""
    sources = checks.images("images", images, ndim or 1)
    ndim = ndim or sum(size > CHANNELS for size in sources[0].shape) or 1
    planes: list[np.ndarray] = []
    for image in sources:
        axes = spatial_axes(image.shape, ndim, None, "patch_shape")
        moved = np.moveaxis(image, axes, range(-ndim, 0))
        planes.extend(moved.reshape(-1, *moved.shape[-ndim:]))
    return planes


def _check_forward(forward: ArrayOperator, images: list[np.ndarray], patch_shape: Shape) -> None:
    shape = forward.source.shape
    if len(shape) != len(patch_shape) or any(np.less(shape, patch_shape)):
        raise ValueError(
            f"forward must act on one image with {len(patch_shape)} axes that holds a patch of "
            f"{patch_shape}, got the domain shape {shape}"
        )
    for image in images:
        if any(np.less(image.shape, shape)):
            raise ValueError(
                f"images must be at least as large as the domain of forward, {shape}, got "
                f"{image.shape}; train through a smaller operator of the same kind"
            )
        if arrays.is_complex(image) and not forward.source.is_complex:
            raise ValueError("images must be real for a forward operator on a real space")


def _build_identity(images: list[np.ndarray], patch_shape: Shape) -> ArrayOperator:
    """Return the identity on the crops for denoising."""
    limits = np.min([image.shape for image in images], axis=0)
    side = _DEFAULT_SIZES.get(len(patch_shape), (0, 0, 10))[2]
    shape = np.minimum(np.maximum(side, 3 * np.array(patch_shape)), limits).tolist()
    dtype = arrays.dtype_name(single=True, complex_=any(map(arrays.is_complex, images)))
    return Identity(odl.tensor_space(tuple(shape), dtype=dtype))


def learn_prior(
    images: Any,
    *,
    forward: odl.Operator | Sequence[odl.Operator | None] | None = None,
    noise: float | Sequence[float | None] | None = None,
    patch_shape: int | Sequence[int] | None = None,
    stride: int | Sequence[int] | None = None,
    density: float = 0.5,
    init: LearnedPrior | PriorResult | None = None,
    learning_rate: float = 0.007,
    device: Any = None,
    rng: Seed = None,
    maxiter: int = 1500,
    tol: float = 0.0,
    callback: Callback = None,
    progress: bool | None = None,
) -> PriorResult:
    """Train a doubly sparse transform and the rule for its l1 weights. This needs PyTorch.

    Each step simulates measurements of random crops, continues `solve_l1`'s iteration on them, and
    lowers the error of the result by its gradient.

    Parameters
    ----------
    images : array or sequence of arrays
        One example or several, real or complex, of any sizes. An axis of at most 4 entries holds
        channels, which are separate examples; so are axes beyond those of the patch.
    forward : linear ODL operator or a list of them, optional
        Train for this instrument; None stands for Gaussian denoising. Crops have the shape of its
        domain, so a small operator of the same kind, of 40 to 128 pixels a side, trains fastest.
    noise : float or a list of them, optional
        The standard deviation of the simulated noise in data units, for each operator. By default,
        a range of levels relative to each image's contrast.
    patch_shape, stride : int or sequence of int, optional
        By default 16 samples in 1D and 5x5 in 2D at stride 1, and 4x4x4 at stride 2.
    density : float
        The fraction of non-zero entries in B.
    init : LearnedPrior or result, optional
        Resume from this prior, or adapt it: ``load_default_prior()`` is a good start in 2D.
    learning_rate : float
        The largest step of the optimizer; it falls to zero at ``maxiter``.
    device : str or torch.device, optional
        By default a CUDA device if there is one, else the CPU. ``forward`` runs where its space is.
    rng : seed or generator, optional
    maxiter, tol
        The number of steps. With ``tol`` above zero, stop once the mean error of 200 steps is
        within that fraction of the mean of the 200 before, and B has its ``density``.
    callback : callable, optional
        Gets the `LearnedPrior` after each step.
    progress : bool, optional
        Show a progress bar; by default only in terminals and notebooks.
    """
    run, rng = Run("learn_prior", maxiter, tol, callback, progress), np.random.default_rng(rng)
    density = checks.number("density", density, positive=True, high=1)
    learning_rate = checks.number("learning_rate", learning_rate, positive=True)
    forwards = forward if isinstance(forward, Sequence) else [forward]
    operators = [None if item is None else as_matrix("forward", item) for item in forwards]
    noises = noise if isinstance(noise, list | tuple) else [noise] * len(operators)
    if not operators or len(noises) != len(operators):
        raise ValueError(
            f"forward must hold one or more operators, and noise one level for each, got "
            f"{len(operators)} and {len(noises)}"
        )
    levels = [None if level is None else checks.number("noise", level) for level in noises]
    prior = init.prior if isinstance(init, PriorResult) else init
    if prior is not None:
        checks.instance("init", prior, LearnedPrior)
        if patch_shape is not None or stride is not None:
            raise ValueError("patch_shape and stride must be omitted with init, which has its own")
        patch_shape, stride = prior.patch_shape, prior.stride
    ndim = next((len(item.source.shape) for item in operators if item is not None), None)
    planes = _read_images(images, len(patch_shape) if isinstance(patch_shape, Sized) else ndim)
    ndim = planes[0].ndim
    side, step, _ = _DEFAULT_SIZES.get(ndim, (3, 2, 0))
    sides = checks.sizes("patch_shape", side if patch_shape is None else patch_shape, ndim)
    checks.integer("the size of patch_shape", math.prod(sides), 2, _MAX_PATCH_SIZE)
    for plane in planes:
        checks.fits("patch_shape", sides, plane.shape)
    steps = checks.sizes("stride", np.minimum(step, sides) if stride is None else stride, ndim)
    prior = prior or _build_initial_prior(sides, steps, rng)
    training_images, sources = TrainingImages(planes, sides, rng), []
    for operator, level in zip(operators, levels, strict=True):
        operator = _build_identity(planes, sides) if operator is None else operator
        _check_forward(operator, planes, sides)
        sources.append(ExampleSource(training_images, operator, level, rng))

    if importlib.util.find_spec("torch") is None:
        raise ImportError("learn_prior needs PyTorch; install odl_circsense[torch]")
    from .prior_training import Trainer

    trainer = Trainer(prior, sources, density, learning_rate, device)
    with run:
        while run.active:
            run.step(trainer.model.export_prior, trainer.step(run.niter, run.maxiter))
            if run.tol and run.niter >= 2 * _STALL_WINDOW and trainer.is_pruned:
                before, now = np.reshape(run.history[-2 * _STALL_WINDOW :], (2, -1)).mean(axis=1)
                run.converged = before - now <= run.tol * before
    return PriorResult(prior=trainer.model.export_prior(), **run.summary())
