"""Sense a long electrocardiogram at a quarter of its rate, and recover it with a learned prior."""

import matplotlib.pyplot as plt
import numpy as np
import odl
import pywt
import scipy.signal

import odl_circsense as cs


def draw_trace(size, rng):
    """Join the three heartbeats of PyWavelets' recording at random rates and amplitudes."""
    beats, pieces = scipy.signal.detrend(pywt.data.ecg().astype(float)), []
    while sum(map(len, pieces)) < size:
        resampled = scipy.signal.resample(beats, rng.integers(400, 700))
        pieces.append(rng.uniform(0.7, 1.3) * resampled)
    return np.concatenate(pieces)[:size]


def main(step=1, picture="long_trace.png"):
    rng, noise = np.random.default_rng(0), 1.0
    training, trace = draw_trace(20_000, rng), draw_trace(2**16 // step**2, rng)
    # The prior is trained through a short operator of the same kind.
    short_sensing = cs.random_sensing(odl.rn(2048), 0.25, rng=rng)
    prior = cs.learn_prior(
        training, forward=short_sensing, noise=noise, maxiter=160 // step, rng=rng
    ).prior

    sensing = cs.random_sensing(odl.rn(len(trace)), 0.25, rng=rng)
    data = rng.normal(sensing(trace).asarray(), noise)
    result = cs.solve_l1(sensing, data, prior=prior, weight="auto")
    dct = cs.DoublySparseTransform(sensing.domain, np.eye(16), 16, stride=1)
    baseline = cs.solve_l1(sensing, data, analysis=dct, weight="auto", reweight=3)

    score = cs.psnr(result.x, trace)
    print(f"{score:.1f} dB; the reweighted DCT gives {cs.psnr(baseline.x, trace):.1f} dB")
    figure, axis = plt.subplots()
    axis.plot(trace[:1000], label="trace")
    axis.plot(result.x.asarray()[:1000], label="from 25% of the samples")
    axis.legend()
    figure.savefig(picture)
    return score


if __name__ == "__main__":
    main()
