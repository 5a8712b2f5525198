"""Numbers that tell whether an operator is right, how well it senses, and how good an image is."""

from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.iteration import Seed
from ..core.spaces import Layout
from ..core.threads import chunks
from .foreign import DOT_TEST_VECTORS, as_matrix, dense_matrix, dot_mismatch, probe

_MATRIX_ENTRIES = 2**27


def adjoint_error(operator: odl.Operator, *, rng: Seed = None) -> float:
    """Return the relative error of the dot test ``<A x, y> = <x, A* y>``.

    It works for any linear ODL operator, with the inner products of its spaces. Between a real and
    a complex space only the real parts have to agree. The vectors are independent, so the result
    estimates the relative error of the adjoint's matrix. An exact adjoint gives about 1e-16 in
    double precision and 1e-7 in single; one that is wrong by a factor of two gives 0.5.

    Examples
    --------
    >>> adjoint_error(odl.ScalingOperator(odl.rn(5), 2.0), rng=0) < 1e-14
    True
    """
    checks.linear_operator("operator", operator)
    source, target = Layout("domain", operator.domain), Layout("range", operator.range)
    rng = np.random.default_rng(rng)

    def trials(function: odl.Operator, start: Layout, end: Layout) -> tuple[list[Any], list[Any]]:
        """Return random inputs, and their outputs times the weights of the inner product."""
        inputs = [probe(start, rng) for _ in range(DOT_TEST_VECTORS)]
        outputs = [end.unwrap(function(start.wrap(x.copy()))) for x in inputs]
        return (
            [arrays.cast(x, single=False) for x in inputs],
            [arrays.cast(arrays.to_numpy(y), single=False) * end.weights() for y in outputs],
        )

    return dot_mismatch(
        *trials(operator, source, target), *trials(operator.adjoint, target, source)
    )


def psnr(image: Any, truth: Any, *, peak: float | None = None) -> float:
    """Return the peak signal-to-noise ratio in dB; by default the peak is ``max|truth|``.

    Examples
    --------
    >>> psnr([1.0, 11.0], [0.0, 10.0])
    20.0
    """
    truth = arrays.cast(checks.array("truth", truth), single=False)
    error = arrays.norm(checks.array("image", image, shape=truth.shape) - truth)
    peak = np.abs(truth).max() if peak is None else checks.number("peak", peak, positive=True)
    with np.errstate(divide="ignore"):
        return float(20 * np.log10(peak * truth.size**0.5 / error)) if error else np.inf


def _columns(operator: Any) -> np.ndarray:
    if not isinstance(operator, odl.Operator):
        matrix = checks.array("operator", operator, min_ndim=2)
        return arrays.cast(matrix.reshape(-1, matrix.shape[-1]), single=False)
    plain = as_matrix("operator", operator)
    rows, columns = plain.target.size, plain.source.size
    if rows * columns > _MATRIX_ENTRIES:
        raise ValueError(
            f"operator must have at most {_MATRIX_ENTRIES} matrix entries, got {rows} x {columns} "
            f"({8e-9 * rows * columns:.1f} GB); measure the same design on a smaller space"
        )
    return dense_matrix(plain.apply, plain.source)


def mutual_coherence(operator: Any) -> float:
    """Return the largest cosine between two columns of a linear ODL operator or a matrix.

    This is (4) of Xu, Yin and Osher; pass ``sensing * dictionary``. Zero columns are left out.

    Examples
    --------
    >>> round(mutual_coherence([[1, 1], [0, 1]]), 4)
    0.7071
    """
    matrix = _columns(operator)
    norms = np.linalg.norm(matrix, axis=0)
    keep = norms > 1e-12 * norms.max()
    units = matrix[:, keep] / norms[keep]
    largest = 0.0
    for part in chunks(units.shape[1], 512):
        cosines = np.abs(units[:, part].conj().T @ units[:, part.start :])
        np.fill_diagonal(cosines, 0)
        largest = max(largest, float(cosines.max()))
    return min(largest, 1.0)


def gram_error(operator: Any) -> float:
    """Return ``||D^H D - I||_F`` for a linear ODL operator or a matrix D, in plain sums.

    With ``D = sensing * dictionary`` this is what `learn_kernel` and `learn_mask` minimise.

    Examples
    --------
    >>> gram_error([[2, 0], [0, 1]])
    3.0
    """
    matrix = _columns(operator)
    rows, columns = matrix.shape
    # D D^H has the same non-zero eigenvalues, and each missing zero adds one to the square.
    gram = matrix @ matrix.conj().T if rows < columns else matrix.conj().T @ matrix
    return float(np.sqrt(arrays.norm(gram - np.eye(len(gram))) ** 2 + columns - len(gram)))
