"""Figure 2 of the circulant paper: exact recovery of sparse vectors from 64 of 512 entries."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import odl
import scipy.linalg

import odl_circsense as cs

from ..common import Table, command_line
from .patch_sensing import complex_normal

NAMES = ("rand-circ", "Gaussian", "opt-circ", "opt-circ-and-P")


def draw_matrices(basis, real, rng):
    """Return the four sensing matrices of Table 1, with normalised columns."""
    normal = rng.standard_normal if real else lambda shape: complex_normal(rng, shape)
    dictionary = cs.PatchDictionary(odl.cn(512), basis.T)
    learned = cs.learn_kernel(dictionary, random_fraction=0, real=real, rng=rng).kernel
    circulant = cs.CirculantOperator(odl.cn(512), learned)
    mask = cs.random_mask(512, 1 / 8, rng=rng)
    chosen = cs.learn_mask(circulant, dictionary, 1 / 8, init=mask, maxiter=5, rng=rng).mask
    rows = scipy.linalg.circulant(learned).T
    matrices = (
        scipy.linalg.circulant(normal(512)).T[mask],
        normal((64, 512)),
        rows[mask],
        rows[chosen],
    )
    return [matrix / np.linalg.norm(matrix, axis=0) for matrix in matrices]


def recovered(matrix, signals):
    """Solve basis pursuit for all signals in one call, and tell which ones came back."""
    space = odl.tensor_space(signals.shape, dtype=matrix.dtype)
    forward = odl.MatrixOperator(matrix, domain=space, axis=1)
    with warnings.catch_warnings():  # a failure can converge slowly, and stays a failure
        warnings.simplefilter("ignore", cs.ConvergenceWarning)
        x = cs.solve_l1(forward, signals @ matrix.T, tol=1e-7, maxiter=1200).x.asarray()
    return np.linalg.norm(x - signals, axis=1) < 1e-4


def main():
    options = command_line(__doc__, data=False, trials=50)
    counts = (4, 8, 12, 16, 20, 24)
    table = Table(
        "Figure 2: share of exact recoveries",
        "basis",
        "operator",
        *(f"k = {k}" for k in counts),
        "paper",
    )
    figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
    for axis, (real, name) in zip(
        axes.flat, [(r, n) for r in (False, True) for n in ("random", "Fourier")], strict=True
    ):
        successes = []
        for trial in range(options.trials):
            rng = np.random.default_rng(trial)
            basis = (
                scipy.linalg.dft(512, "sqrtn")
                if name == "Fourier"
                else np.linalg.qr(rng.standard_normal((512, 512)))[0]
            )
            signals = np.array(
                [rng.permutation(rng.standard_normal(512) * (np.arange(512) < k)) for k in counts]
            )
            signals /= np.linalg.norm(signals, axis=1, keepdims=True)
            successes.append(
                [recovered(phi @ basis, signals) for phi in draw_matrices(basis, real, rng)]
            )
        for operator, rates in zip(NAMES, np.mean(successes, axis=0), strict=True):
            claim = "as Gaussian" if (operator, name) != ("rand-circ", "Fourier") else "far worse"
            label = "real-" * real + operator
            table.row(name, label, *rates, "" if operator == "Gaussian" else claim)
            axis.plot(counts, rates, "o-", label=label)
        axis.set(title=f"{name} basis", xlabel="non-zeros k", ylabel="success rate")
        axis.legend()
    figure.savefig(options.out / "figure2.png")


if __name__ == "__main__":
    main()
