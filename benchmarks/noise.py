"""What estimating the noise costs `reconstruct`, beside knowing it, for many kinds of operator."""

import numpy as np
import odl
from odl.applications import tomo

import odl_circsense as cs

from .common import Table, command_line, grey

SHARES = 0.0, 0.02, 0.15


def operators(side, training):
    space = odl.uniform_discr([0, 0], [side, side], (side, side), dtype="float32")
    rng, shape = np.random.default_rng(0), space.shape
    atoms = cs.learn_dictionary(cs.sample_patches(training, 8, 20_000, rng=0), 256, 6, rng=0).atoms
    kernel = cs.learn_kernel(cs.PatchDictionary(space, atoms), rng=0).kernel
    psf = np.outer(*[[1, 6, 15, 20, 15, 6, 1]] * 2) / 4096
    return {
        "designed kernel, 25%": cs.design_sensing(space, training, 0.25, rng=0),
        "flat spectrum, 30%": cs.random_sensing(space, 0.3, rng=0),
        "the paper's kernel, 30%": cs.CirculantOperator(
            space, kernel, cs.random_mask(shape, 0.3, rng=0)
        ),
        "half of the pixels": odl.SamplingOperator(space, np.nonzero(rng.random(shape) < 0.5)),
        "blur": cs.CirculantOperator.from_psf(space, psf),
        "gradient": odl.Gradient(space),
        "MR, 30%": cs.MaskedFourierTransform(
            space.complex_space, cs.variable_density_mask(shape, 0.3, rng=0)
        ),
        "CT, sparse views": tomo.RayTransform(space, tomo.parallel_beam_geometry(space, side // 3)),
    }


def loss(forward, image, share):
    """Return the loss in dB; above 50 dB, errors do not count."""
    clean = forward(image.astype(forward.domain.dtype)).asarray()
    level = share * forward((image - image.mean()).astype(forward.domain.dtype)).asarray().std()
    real, imaginary = np.random.default_rng(0).standard_normal((2, *clean.shape))
    data = clean + level * ((real + 1j * imaginary) / 2**0.5 if np.iscomplexobj(clean) else real)
    given, estimated = (
        min(cs.psnr(cs.reconstruct(forward, data, noise=noise).x, image, peak=1), 50)
        for noise in (level, None)
    )
    return given - estimated


def main():
    options = command_line(__doc__)
    training = [grey(path) for path in sorted((options.data / "bsds300/train").iterdir())[:20]]
    tests = [grey(path) for path in sorted((options.data / "bsds300/test").iterdir())[::25]]
    for side in (64,) if options.quick else (64, 128):
        unit = odl.uniform_discr([-1, -1], [1, 1], (side, side))
        images = [image[100 : 100 + side, 100 : 100 + side] for image in tests]
        images.append(odl.core.phantom.shepp_logan(unit, modified=True).asarray())
        title = f"{side}x{side}: mean and worst loss in dB, by the noise's share of the signal"
        table = Table(title, "operator", *(f"{share:.0%}" for share in SHARES))
        for name, forward in operators(side, training).items():
            losses = [[loss(forward, image, share) for image in images] for share in SHARES]
            table.row(
                name,
                *(
                    f"{np.mean(each):.1f}, {max(each):.1f}".replace("-0.0", "0.0")
                    for each in losses
                ),
            )


if __name__ == "__main__":
    main()
