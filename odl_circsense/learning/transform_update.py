"""Updates of B for fixed sparse codes, in problem (P2) of Ravishankar and Bresler."""

from dataclasses import dataclass

import numpy as np

_MAX_CONDITION = 1e4


@dataclass(frozen=True)
class TransformFit:
    """The objective ``||B Y - X||^2 + weight (||B||^2 - log|det B|)``, up to a constant.

    ``covariance`` is ``Y Y^H`` and ``cross`` is ``X Y^H``, for patches Y and codes X as columns.
    """

    covariance: np.ndarray
    cross: np.ndarray
    weight: float

    @property
    def _curvature(self) -> np.ndarray:
        return self.covariance + self.weight * np.eye(len(self.covariance))

    def value(self, matrix: np.ndarray) -> float:
        quadratic = np.vdot(matrix, matrix @ self._curvature - 2 * self.cross).real
        return float(quadratic - self.weight * np.linalg.slogdet(matrix)[1])

    def gradient(self, matrix: np.ndarray) -> np.ndarray:
        barrier = np.linalg.inv(matrix).conj().T
        return 2 * (matrix @ self._curvature - self.cross) - self.weight * barrier

    def dense_optimum(self) -> np.ndarray:
        """Return the exact minimiser without a limit on the number of non-zeros."""
        whitener = np.linalg.inv(np.linalg.cholesky(self._curvature))
        left, values, right = np.linalg.svd(self.cross @ whitener.conj().T)
        return left * ((values + np.sqrt(values**2 + 2 * self.weight)) / 2) @ right @ whitener

    def conjugate_gradient(self, matrix: np.ndarray, step: float, count: int = 30) -> np.ndarray:
        """Take the paper's Fletcher-Reeves steps of a fixed length."""
        direction, previous = np.zeros_like(matrix), 1.0
        for _ in range(count):
            gradient = self.gradient(matrix)
            energy = np.vdot(gradient, gradient).real
            if energy == 0:
                break
            direction, previous = gradient + energy / previous * direction, energy
            matrix = matrix - step * direction
        return matrix

    def projected_gradient(self, matrix: np.ndarray, nonzeros: int, count: int) -> np.ndarray:
        """Descend among sparse matrices, in the metric of the Hessian's diagonal."""
        metric = 2 * self._curvature.diagonal().real + 2 * self.weight
        matrix = self.sparsest(matrix, nonzeros, np.sqrt(metric))
        value, step = self.value(matrix), 1.0
        for _ in range(count):
            direction = self.gradient(matrix) / metric
            while step > 1e-3:
                trial = _largest(matrix - step * direction, nonzeros, np.sqrt(metric))
                trial_value = self.value(trial)
                if trial_value <= value:
                    matrix, value = trial, trial_value
                    break
                step /= 2
        return matrix

    def sparsest(
        self, matrix: np.ndarray, nonzeros: int, importance: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Keep the ``nonzeros`` most important entries, in a way that leaves B invertible."""
        sparse = _largest(matrix, nonzeros, importance)
        if _is_invertible(sparse):
            return sparse
        from scipy.optimize import linear_sum_assignment

        # The largest term of the determinant is a permutation: keep it, and strengthen it if
        # the other entries cancel it.
        pivots = linear_sum_assignment(-np.log(np.abs(matrix) + np.finfo(float).tiny))
        priority = np.ones(matrix.shape) * importance
        priority[pivots] = np.inf
        matrix = matrix.copy()
        matrix[pivots] += matrix[pivots] == 0
        sparse = _largest(matrix, nonzeros, priority)
        while not _is_invertible(sparse):
            sizes = np.abs(sparse[pivots])
            sparse[pivots] *= np.maximum(1.5, 0.1 * np.abs(sparse).max() / sizes)
        return sparse


def _largest(matrix: np.ndarray, count: int, importance: np.ndarray | float) -> np.ndarray:
    kept = np.argpartition(np.abs(matrix) * importance, -count, axis=None)[-count:]
    sparse = np.zeros_like(matrix)
    sparse.flat[kept] = matrix.flat[kept]
    return sparse


def _is_invertible(matrix: np.ndarray) -> bool:
    return bool(np.linalg.cond(matrix, 1).real < _MAX_CONDITION * len(matrix))
