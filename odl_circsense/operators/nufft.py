"""FINUFFT plans, for stacks of arrays and on this package's threads."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import Shape, dtype_name
from ..core.threads import parallel_map

# The tolerance and the oversampling of the grid, for single and for double precision. In single
# precision the coarser grid takes a half to a sixth of the time of the usual factor of two.
_SETTINGS = {True: (2e-5, 1.25), False: (1e-12, 2.0)}
_SINGLE_SIDE = 2048  # on longer axes, rounding the points to single precision costs over 1e-4

ERROR = 1e-3
"""A safe bound on the relative error of a transform."""


def require_finufft() -> Any:
    """Import FINUFFT, or say how to get it."""
    try:
        import finufft
    except ImportError as error:
        raise ImportError(
            "NonuniformFourierTransform needs FINUFFT: pip install 'odl_circsense[finufft]'"
        ) from error
    return finufft


class Nufft:
    """The matrix ``exp(-i angles . j)``, for pixels ``j`` counted from ``shape // 2``.

    ``angles`` has the shape ``(frames, axes, samples)``. The images of a stack cycle through the
    frames, so these come last among its leading axes. The transpose runs the same plan backwards,
    so it is exact to rounding. Each image takes one thread, which makes results reproducible.
    """

    def __init__(self, angles: np.ndarray, shape: Shape, single: bool) -> None:
        self._angles, self._shape, self._single = angles, shape, single

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, Shape, bool]]:
        return Nufft, (self._angles, self._shape, self._single)

    @cached_property
    def _plans(self) -> list[Any]:
        return [self._build_plan(angles) for angles in self._angles]

    def _build_plan(self, angles: np.ndarray) -> Any:
        tolerance, oversampling = _SETTINGS[self._single]
        single = self._single and max(self._shape) <= _SINGLE_SIDE
        plan = require_finufft().Plan(
            2,
            self._shape,
            eps=tolerance,
            dtype=dtype_name(single=single, complex_=True),
            upsampfac=oversampling,
            nthreads=1,
            allow_tol_too_small=1,
            showwarn=0,
        )
        plan.setpts(*np.ascontiguousarray(angles, dtype_name(single=single, complex_=False)))
        return plan

    def __call__(self, x: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        """Apply the matrix to the last axes of ``x``, or its conjugate transpose to the last."""
        plans, samples = self._plans, self._angles.shape[2:]
        source, target = (samples, self._shape) if transpose else (self._shape, samples)
        leading = x.shape[: -len(source)]
        inputs = np.require(x, plans[0].dtype, ("C", "A", "W")).reshape(-1, *source)
        outputs = np.empty((math.prod(leading), *target), plans[0].dtype)

        def transform_image(index: int) -> None:
            plan = plans[index % len(plans)]
            (plan.execute_adjoint if transpose else plan.execute)(inputs[index], outputs[index])

        list(parallel_map(transform_image, range(len(inputs))))
        return outputs.reshape(*leading, *target)
