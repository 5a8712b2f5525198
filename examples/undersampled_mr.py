"""MR from a quarter of the k-space lines: plain, with coils, and with random Toeplitz encoding."""

import numpy as np
import odl
import pywt

import odl_circsense as cs


def main(step=1, picture="undersampled_mr.png"):
    magnitude = pywt.data.camera()[:: 2 * step, :: 2 * step] / 255
    size = len(magnitude)
    rows, columns = np.indices(magnitude.shape) / size
    image = magnitude * np.exp(1j * (rows + columns**2))
    space = odl.uniform_discr([0, 0], [1, 1], image.shape, dtype="complex64")
    mask = cs.line_mask(space.shape, 0.25, rng=0)

    corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
    coils = [np.exp(-((rows - r) ** 2) - (columns - c) ** 2 + 2j * r * rows) for r, c in corners]
    # Random encoding: a Toeplitz matrix along the phase-encoding axis, before the Fourier readout.
    taps = np.exp(2j * np.pi * np.random.default_rng(0).random(2 * size - 1)) / size**0.5
    encoding = cs.ToeplitzOperator(space, taps, axes=0)
    scanners = {
        "one coil": cs.MaskedFourierTransform(space, mask),
        "Toeplitz encoding": cs.MaskedFourierTransform(encoding.range, mask) * encoding,
        "four coils": cs.MaskedFourierTransform(space, mask, coils),
    }
    for name, scanner in scanners.items():
        result = cs.reconstruct(scanner, scanner(image))
        print(f"{name}: {cs.psnr(result.x, image):.1f} dB")
    cs.plot.comparison(image, result).savefig(picture)
    return cs.psnr(result.x, image)


if __name__ == "__main__":
    main()
