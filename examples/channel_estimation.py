"""Sparse channels from few pilots: a real impulse response, and OFDM with complex data."""

import matplotlib.pyplot as plt
import numpy as np
import odl

import odl_circsense as cs

TAP_COUNT, PATH_COUNT, PILOT_COUNT, SNR = 256, 8, 64, 30


def draw_normal(rng, size, is_complex):
    return rng.normal(size=(size, 2)) @ [1, 1j] / 2**0.5 if is_complex else rng.normal(size=size)


def build_sounder(rng):
    """A random binary pilot, of which 64 samples arrive with all their echoes."""
    pilot = rng.choice([-1.0, 1.0], TAP_COUNT + PILOT_COUNT - 1)
    return cs.ToeplitzOperator(odl.rn(TAP_COUNT), pilot)


def build_ofdm_receiver(rng):
    """The channel's frequency response on 64 random subcarriers, each times a QPSK symbol."""
    mask = cs.random_mask(TAP_COUNT, PILOT_COUNT / TAP_COUNT, rng=rng)
    response = cs.MaskedFourierTransform(odl.cn(TAP_COUNT), mask)
    return response.range.element(1j ** rng.integers(4, size=PILOT_COUNT)) @ response


def estimate_channel(forward, rng, *, is_noise_known=False):
    """Return a random channel, its estimate, and that of least squares on the true delays."""
    is_complex, delays = forward.domain.is_complex, rng.choice(TAP_COUNT, PATH_COUNT, replace=False)
    channel = np.zeros(TAP_COUNT, forward.domain.dtype)
    channel[delays] = draw_normal(rng, PATH_COUNT, is_complex)
    clean = forward(channel).asarray()
    noise = np.linalg.norm(clean) / PILOT_COUNT**0.5 * 10 ** (-SNR / 20)
    data = clean + noise * draw_normal(rng, PILOT_COUNT, is_complex)

    result = cs.solve_l1(forward, data, weight="auto", noise=noise if is_noise_known else None)

    columns = np.array([forward(unit).asarray() for unit in np.eye(TAP_COUNT)[delays]]).T
    oracle = np.zeros_like(channel)
    oracle[delays] = np.linalg.lstsq(columns, data)[0]
    return channel, result.x.asarray(), oracle


def main(step=1, picture="channel_estimation.png"):
    rng, (figure, axes), losses = np.random.default_rng(0), plt.subplots(2, sharex=True), []
    builders = {"Toeplitz pilot": build_sounder, "OFDM": build_ofdm_receiver}
    for axis, (name, build) in zip(axes, builders.items(), strict=True):
        trials = np.array([estimate_channel(build(rng), rng) for _ in range(4 // step)])
        channels, estimates, oracles = trials.swapaxes(0, 1)
        error, oracle_error = (
            20 * np.log10(np.linalg.norm(x - channels) / np.linalg.norm(channels))
            for x in (estimates, oracles)
        )
        print(f"{name}: error {error:.1f} dB; with the true delays {oracle_error:.1f} dB")
        losses.append(error - oracle_error)
        axis.stem(abs(channels[0]), markerfmt=" ", label="channel")
        axis.plot(abs(estimates[0]), ".", label="estimate")
        axis.set(title=name, ylabel="magnitude")
    axis.set(xlabel="delay")
    axis.legend()
    figure.savefig(picture)
    return -max(losses)


if __name__ == "__main__":
    main()
