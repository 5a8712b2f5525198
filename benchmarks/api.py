"""The building blocks beside their fastest peers, all in the same precision and on one thread."""

import os

# SigPy's transforms use one thread, so everything does. Libraries read these when they load.
os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
from functools import cache, partial

import finufft
import numpy as np
import odl
import pylops
import pywt
import scipy.signal
import sigpy
import sigpy.mri
import spams

import odl_circsense as cs

from . import peers
from .common import Table, duration, timed

SHAPE, COILS, PATCHES = (256, 256), 8, 10_000
RNG = np.random.default_rng(0)


def noise(shape, dtype="float64"):
    values = RNG.standard_normal((2, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


def patches():
    return cs.sample_patches(pywt.data.aero() / 255, 8, PATCHES, rng=0).reshape(-1, 64)


@cache
def atoms():
    examples = cs.sample_patches(pywt.data.ascent() / 255, 8, 20_000, rng=0)
    return cs.learn_dictionary(examples, 256, 6, rng=0).atoms.reshape(256, 64)


def there_and_back(operator, dtype="float64"):
    """Return a call of an ODL, SigPy or PyLops operator, and then of its adjoint."""
    if isinstance(operator, pylops.LinearOperator):
        x = noise(operator.shape[1:], dtype)
        return lambda: operator.rmatvec(operator.matvec(x))
    if isinstance(operator, odl.Operator):
        x = operator.domain.element(noise(operator.domain.shape, operator.domain.dtype))
        adjoint = operator.adjoint
    else:
        x, adjoint = noise(operator.ishape, dtype), operator.H
    return lambda: adjoint(operator(x))


def circulant():
    operator = cs.random_sensing(odl.rn(SHAPE), 0.3, rng=0)
    return there_and_back(operator), {"PyLops": there_and_back(peers.pylops_circulant(operator))}


def toeplitz():
    kernel, x = noise([2 * n - 1 for n in SHAPE]), noise(SHAPE)
    convolve = partial(scipy.signal.fftconvolve, mode="valid")
    ours = there_and_back(cs.ToeplitzOperator(odl.rn(SHAPE), kernel))
    return ours, {"SciPy": lambda: convolve(kernel[::-1, ::-1], convolve(kernel, x))}


def convolution():
    psf, x = noise((31, 31), "float32"), noise(SHAPE, "float32")
    convolve = partial(scipy.signal.fftconvolve, mode="same")
    peer = pylops.signalprocessing.Convolve2D(SHAPE, psf, (15, 15), dtype="float32")
    return there_and_back(cs.ConvolutionOperator(odl.rn(SHAPE, dtype="float32"), psf)), {
        "SciPy": lambda: convolve(convolve(x, psf), psf[::-1, ::-1]),
        "PyLops": there_and_back(peer, "float32"),
    }


def cartesian():
    mask, maps = cs.variable_density_mask(SHAPE, 0.2, rng=0), noise((COILS, *SHAPE), "complex64")
    operator = cs.MaskedFourierTransform(odl.cn(SHAPE, dtype="complex64"), mask, maps)
    sense = sigpy.mri.linop.Sense(maps, weights=mask.astype("float32"))
    return there_and_back(operator), {"SigPy": there_and_back(sense, "complex64")}


def radial():
    """SigPy's default gridding is less accurate than ours; FINUFFT gets our settings."""
    points, maps = sigpy.mri.radial((64, 512, 2), SHAPE), noise((COILS, *SHAPE), "complex64")
    operator = cs.NonuniformFourierTransform(odl.cn(SHAPE, dtype="complex64"), points, maps)
    sense = sigpy.mri.linop.Sense(maps, points.astype("float32"))
    plan = finufft.Plan(
        2, SHAPE, COILS, 2e-5, dtype="complex64", upsampfac=1.25, allow_tol_too_small=1, showwarn=0
    )
    plan.setpts(*np.ascontiguousarray(2 * np.pi * (points.reshape(-1, 2) / SHAPE).T, "float32"))
    x, conjugates = noise(SHAPE, "complex64"), maps.conj()
    return there_and_back(operator), {
        "SigPy": there_and_back(sense, "complex64"),
        "FINUFFT": lambda: (conjugates * plan.execute_adjoint(plan.execute(maps * x))).sum(0),
    }


def sigpy_patches(matrix, stride):
    blocks = sigpy.linop.ArrayToBlocks(SHAPE, (8, 8), (stride, stride))
    rows = sigpy.linop.Reshape((int(np.prod(blocks.oshape)) // 64, 64), blocks.oshape)
    return sigpy.linop.RightMatMul(rows.oshape, matrix) * rows * blocks


def dictionary():
    operator = cs.PatchDictionary(odl.rn(SHAPE), atoms().reshape(-1, 8, 8))
    return there_and_back(operator), {
        "SigPy": there_and_back(sigpy_patches(atoms().T.copy(), 8).H),
        "PyLops": there_and_back(peers.pylops_tiles(operator)),
    }


def transform():
    operator = cs.DoublySparseTransform(odl.rn(SHAPE), np.eye(64), 8, stride=2)
    return there_and_back(operator), {"SigPy": there_and_back(sigpy_patches(noise((64, 64)), 2))}


def omp():
    signals = patches()
    ours = partial(cs.omp, signals, atoms(), 6)
    peer = partial(spams.omp, signals.T, atoms().T, L=6, numThreads=1)
    errors = [np.std(codes @ atoms() - signals) for codes in (ours(), peer().T)]
    assert np.isclose(*errors, rtol=0.05), errors
    return ours, {"SPAMS": peer}


def dictionary_learning():
    signals = patches()
    settings = {"mode": 3, "lambda1": 6, "iter": 5, "batchsize": PATCHES, "verbose": False}
    ours = partial(cs.learn_dictionary, signals, 256, 6, init=atoms(), maxiter=5, rng=0)
    return ours, {"SPAMS": partial(spams.trainDL, signals.T, D=atoms().T, numThreads=1, **settings)}


def lasso():
    """Both sides build their model anew in each call."""
    signals = patches()
    space, kernel = odl.rn(signals.shape), noise((64,))
    mask = cs.random_mask(64, 0.375, rng=0)
    sensing = partial(cs.CirculantOperator, space, kernel, mask, normalize=True)
    data, rows = sensing()(signals).asarray(), sensing().block_matrix()

    def ours():
        synthesis = cs.PatchDictionary(space, atoms())
        return cs.solve_l1(sensing(), data, synthesis=synthesis, weight=0.01).x.asarray()

    def peer():
        codes = spams.lasso(data.T, D=(atoms() @ rows.T).T, lambda1=0.01, numThreads=1)
        return codes.T @ atoms()

    assert np.allclose(ours(), peer(), atol=1e-2)
    return ours, {"SPAMS": peer}


def proximal():
    space = odl.rn(SHAPE)
    x, out = space.element(noise(SHAPE)), space.element()
    ours, stock = (f.L1Norm(space).proximal(0.5) for f in (cs.functionals, odl.functionals))
    return partial(ours, x, out=out), {"ODL": partial(stock, x, out=out)}


ROWS = [
    ("CirculantOperator", "30% kept, float64", circulant),
    ("ToeplitzOperator", "float64", toeplitz),
    ("ConvolutionOperator", "31x31 PSF, float32", convolution),
    ("MaskedFourierTransform", "8 coils, complex64", cartesian),
    ("NonuniformFourierTransform", "8 coils, 64 spokes, complex64", radial),
    ("PatchDictionary", "256 atoms, float64", dictionary),
    ("DoublySparseTransform", "stride 2, float64", transform),
    ("L1Norm.proximal", "float64", proximal),
    ("omp", "6 of 256 atoms, float64", omp),
    ("learn_dictionary", "5 rounds, float64", dictionary_learning),
    ("solve_l1", "24 measurements a patch, float64", lasso),
]


def best_time(call):
    call()  # compiles
    return timed(call, min(max(int(0.4 / timed(call)[0]), 3), 200))[0]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    title = f"A 256x256 image, forward and adjoint; or {PATCHES:,} patches of 8x8; one thread"
    table = Table(title, "call", "job", "ours", "fastest peer", "its time", "speed-up")
    for name, job, case in ROWS:
        ours, others = case()
        seconds = best_time(ours)
        theirs, peer = min((best_time(call), peer) for peer, call in others.items())
        ratio = f"{theirs / seconds:.1f}x"
        table.row(f"`{name}`", job, duration(seconds), peer, duration(theirs), ratio)


if __name__ == "__main__":
    main()
