"""The papers' route beside SPAMS, dictlearn, PyLops, SigPy and stock ODL, on Berkeley data."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
import odl
import pylops
import scipy.fft
import scipy.linalg
import scipy.optimize
import spams

import odl_circsense as cs
from odl_circsense.core.threads import THREADS

from . import peers
from .common import Table, duration, grey, greys, run_parts, time_to_reach, timed


@cache
def training(data):
    patches = cs.sample_patches(greys(data / "bsds300/train"), 8, 20_000, rng=0)
    return patches, cs.learn_dictionary(patches, 256, 6, rng=0).atoms


@cache
def table():
    return Table(f"{THREADS} threads", "job", "ours", "peer", "peer's time", "peer / ours")


def report(job, ours, peer, theirs):
    table().row(job, duration(ours), peer, duration(theirs), theirs / ours)


def omp(options):
    patches, atoms = (array.reshape(-1, 64) for array in training(options.data))
    for sparsity in 6, 8:
        ours = timed(lambda: cs.omp(patches, atoms, sparsity), 15)[0]
        theirs = timed(lambda: spams.omp(patches.T, atoms.T, L=sparsity, numThreads=THREADS), 15)[0]
        report(f"OMP, S = {sparsity}", ours, "SPAMS", theirs)


def ksvd(options):
    import dictlearn

    patches, atoms = training(options.data)
    signals = patches.reshape(-1, 64)

    def error(atoms):
        atoms = atoms.reshape(256, 64)
        return np.sqrt(np.mean((cs.omp(signals, atoms, 6) @ atoms - signals) ** 2))

    # SPAMS does far better on centred patches of unit norm; the constant atom is added afterwards.
    centred = signals - signals.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9
    for batches in 100, 400:
        settings = {"K": 255, "lambda1": 0.15, "iter": batches, "batchsize": 512, "verbose": False}
        theirs, learned = timed(lambda: spams.trainDL(centred.T, numThreads=THREADS, **settings))
        target = error(np.vstack([np.ones(64), learned.T]))
        ours = time_to_reach(
            lambda callback: cs.learn_dictionary(patches, 256, 6, rng=0, tol=0, callback=callback),
            lambda atoms: error(atoms) <= target,
        )
        report(f"K-SVD to RMSE {target:.4f}", ours, f"SPAMS trainDL, {batches} batches", theirs)
    ours = (
        timed(lambda: cs.learn_dictionary(patches, 256, 6, init=atoms, maxiter=10, tol=0), 3)[0]
        / 10
    )
    peer = dictlearn.DictionaryLearning(
        256, n_nonzero_coefs=6, max_iter=3, dict_init=atoms.reshape(256, 64)
    )
    theirs = timed(lambda: peer.fit(signals), 2)[0] / 3
    report("K-SVD, one round", ours, "dictlearn", theirs)


def dense_program(dictionary):
    """Build the program (22) densely, and solve it as non-negative least squares."""
    shape, size = dictionary.range.shape, dictionary.range.size
    units = np.eye(size).reshape(size, *shape)
    covariance = np.array(
        [dictionary(dictionary.adjoint(unit)).asarray() for unit in units]
    ).reshape(shape * 2)
    spectral = scipy.fft.fftn(scipy.fft.ifftn(covariance, axes=(0, 1)), axes=(2, 3)).reshape(
        size, size
    )
    factor = scipy.linalg.cholesky(np.abs(spectral) ** 2)
    return scipy.optimize.nnls(
        factor, scipy.linalg.solve_triangular(factor, spectral.diagonal().real, "T")
    )[0]


LARGE_KERNEL = """
import resource, sys, time, numpy as np, odl, odl_circsense as cs
dictionary = cs.PatchDictionary(odl.rn(({0}, {1})), np.load(sys.argv[1]))
started = time.perf_counter()
cs.learn_kernel(dictionary)
print(time.perf_counter() - started, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def kernel(options):
    atoms = training(options.data)[1]
    dictionary = cs.PatchDictionary(odl.rn((49, 57)), atoms)
    ours, result = timed(lambda: cs.learn_kernel(dictionary), 5)
    theirs, power = timed(lambda: dense_program(dictionary))
    np.testing.assert_allclose(result.power.ravel(), power, atol=1e-3 * power.max())
    report("learn_kernel, 49x57", ours, "dense NNLS", theirs)
    np.save(options.out / "atoms.npy", atoms)
    for shape in [(241, 129), (481, 321), (2048, 2048)][: 2 if options.quick else 3]:
        command = [sys.executable, "-c", LARGE_KERNEL.format(*shape), options.out / "atoms.npy"]
        seconds, kilobytes = map(float, subprocess.check_output(command).split())
        table().row(
            f"learn_kernel, {shape[0]}x{shape[1]}",
            f"{duration(seconds)}, {kilobytes / 1e6:.2f} GB",
            "",
            "",
            "",
        )


def l1(options):
    """All in single precision. The peers get the operator's norm, and their tuning, for free."""
    image = grey(options.data / "bsds300/test/102061.jpg")[100:356, 30:286]
    space, weight = odl.rn(image.shape, dtype="float32"), 0.005
    dictionary = cs.PatchDictionary(space, training(options.data)[1])
    learned = cs.learn_kernel(dictionary, rng=0).kernel
    sensing = cs.CirculantOperator(space, learned, cs.random_mask(space.shape, 0.3, rng=0))
    data, both = sensing(image).asarray(), sensing * dictionary

    def objective(c):
        residual = sensing.apply(dictionary.apply(c.astype(float))) - data
        return weight * np.abs(c).sum(dtype=float) + np.sum(residual**2) / 2

    def solve(**settings):
        result = cs.solve_l1(sensing, data, synthesis=dictionary, weight=weight, **settings)
        return result.coefficients.asarray()

    norm = float(odl.power_method_opnorm(both, maxiter=200))
    composed = peers.pylops_circulant(sensing) @ peers.pylops_tiles(dictionary)
    composed.dtype = data.dtype  # PyLops takes anything with a Fourier transform for complex

    def fista(niter, callback=None):
        # PyLops thresholds at eps alpha / 2, so eps is twice the weight.
        settings = {"niter": niter, "eps": 2 * weight, "alpha": 0.99 / norm**2, "tol": 0}
        watch = callback and (lambda c: callback(c.reshape(256, 32, 32).transpose(1, 2, 0)))
        return pylops.optimization.sparsity.fista(composed, data, callback=watch, **settings)[0]

    def bare_fista(niter, callback=None):
        c = ahead = np.zeros(both.domain.shape, "float32")
        step = 0.99 / norm**2
        for k in range(niter):
            residual = step * (sensing.apply(dictionary.apply(ahead)) - data)
            moved = ahead - dictionary.apply_transpose(sensing.apply_transpose(residual))
            moved -= moved.clip(-step * weight, step * weight)
            c, ahead = moved, moved + k / (k + 3) * (moved - c)
            if callback:
                callback(c)
        return c

    f = weight * odl.functionals.L1Norm(both.domain)
    g = 0.5 * odl.functionals.L2NormSquared(both.range).translated(both.range.element(data))

    def pdhg(ratio):
        def run(niter, callback=None):
            x, tau, sigma = both.domain.zero(), 0.99 * ratio / norm, 0.99 / ratio / norm
            watch = callback and (lambda c: callback(c.asarray()))
            odl.solvers.pdhg(x, f, g, both, niter, tau, sigma, callback=watch)
            return x.asarray()

        return run

    least = objective(solve(tol=1e-5))
    goals = {"at its defaults": {}, "tol=0.03": {"tol": 0.03}}
    for goal, settings in goals.items():
        target = objective(solve(**settings))

        def needed(run, most=3000, target=target):
            return iterations_to_reach(run, lambda c: objective(c) <= target, most)

        count, ratio = 3000, None
        for rival in 8, 16, 4, 32, 2:
            if (fewer := needed(pdhg(rival), count)) < count:
                count, ratio = fewer, rival
        runs = {
            "PyLops FISTA": fista,
            "FISTA as a bare loop on our operators": bare_fista,
            f"ODL pdhg, tau / sigma = {ratio**2}": pdhg(ratio),
        }
        job = f"solve_l1, 256x256, {goal}: {target / least - 1:.0e} above the optimum"
        for name, run in runs.items():
            niter, ours, theirs = needed(run), np.inf, np.inf
            for _ in range(5):  # in turns, so that both meet the same load
                ours = min(ours, timed(partial(solve, **settings))[0])
                with scipy.fft.set_workers(THREADS):
                    seconds, c = timed(partial(run, niter))
                theirs = min(theirs, seconds)
            assert c.dtype == np.float32
            report(job, ours, f"{name}, {niter} iterations", theirs)


def iterations_to_reach(run, reached, most):
    """Return the iterations until ``reached(iterate)`` in ``run(most, callback)``, or ``most``."""
    found = []
    time_to_reach(partial(run, most), lambda c: found.append(reached(c)) or found[-1])
    return len(found)


def operator(options):
    for shape in (512, 512), (481, 321):
        sensing = cs.random_sensing(odl.uniform_discr([0, 0], [1, 1], shape), 0.3, rng=0)
        x = np.random.default_rng(0).random(shape)
        element, composed, linop = (
            sensing.domain.element(x),
            peers.pylops_circulant(sensing),
            peers.sigpy_circulant(sensing),
        )
        np.testing.assert_allclose((composed @ x.ravel()).real, sensing(x).asarray(), atol=1e-9)

        def pair(x, shape=shape):
            return scipy.fft.irfftn(scipy.fft.rfftn(x, workers=THREADS), shape, workers=THREADS)

        calls = {
            "ours": lambda: sensing.adjoint(sensing(element)),
            "four bare FFTs": lambda: pair(pair(x)),
            "PyLops": lambda: composed.rmatvec(composed.matvec(x.ravel())),
            "SigPy": lambda: linop.H(linop(x + 0j)),
        }
        with scipy.fft.set_workers(THREADS):
            times = {name: timed(call, 100)[0] for name, call in calls.items()}
        ours = times.pop("ours")
        for name, theirs in times.items():
            report(f"forward and adjoint, {shape[0]}x{shape[1]}", ours, name, theirs)


if __name__ == "__main__":
    run_parts(__doc__, omp, ksvd, kernel, l1, operator)
