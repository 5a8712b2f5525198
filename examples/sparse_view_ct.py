"""Low-dose CT from 30 views. Needs ASTRA or scikit-image for ODL's ray transform."""

import numpy as np
import odl
from odl.applications import tomo

import odl_circsense as cs


def main(step=1, picture="sparse_view_ct.png", impl=None):
    space = odl.uniform_discr([-100, -100], [100, 100], (128 // step,) * 2, dtype="float32")  # mm
    attenuation = 0.04 * odl.core.phantom.shepp_logan(space, modified=True)  # per mm
    ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, 30), impl=impl)

    photons = 1e5
    counts = np.random.default_rng(0).poisson(photons * np.exp(-ray(attenuation).asarray()))
    sinogram = -np.log(counts.clip(1) / photons)

    # The variance of a log count is one over the count.
    result = cs.reconstruct(ray, sinogram, data_weights=counts, nonnegative=True)

    baseline = tomo.fbp_op(ray)(sinogram)
    print(
        f"FBP {cs.psnr(baseline, attenuation):.1f} dB, ours {cs.psnr(result.x, attenuation):.1f} dB"
    )
    cs.plot.comparison(attenuation, result).savefig(picture)
    return cs.psnr(result.x, attenuation) - cs.psnr(baseline, attenuation)


if __name__ == "__main__":
    main()
