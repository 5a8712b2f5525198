"""Undo a known motion blur in noise of an unknown level."""

import numpy as np
import odl
import pywt

import odl_circsense as cs


def main(step=1, picture="deblurring.png"):
    image = pywt.data.camera()[::step, ::step] / 255
    blur = cs.CirculantOperator.from_psf(odl.rn(image.shape), np.eye(9) / 9)
    blurred = blur(image).asarray() + np.random.default_rng(0).normal(0, 0.01, image.shape)

    result = cs.reconstruct(blur, blurred)

    before, after = cs.psnr(blurred, image), cs.psnr(result.x, image)
    print(f"{before:.1f} dB -> {after:.1f} dB; the noise was estimated as {result.noise:.4f}")
    cs.plot.comparison(image, result).savefig(picture)
    return after - before


if __name__ == "__main__":
    main()
