"""Design a circulant operator from photographs, and recover another one by l1 with a learned prior.

The first run also compiles the inner loops.
"""

import time

import numpy as np
import odl
import pywt

import odl_circsense as cs


def main(step=1, picture="main_job.png"):
    started = time.perf_counter()
    training = [pywt.data.ascent() / 255, pywt.data.aero() / 255]
    image = pywt.data.camera()[::step, ::step] / 255
    space = odl.uniform_discr([0, 0], [1, 1], image.shape, dtype="float32")

    sensing = cs.design_sensing(space, training, ratio=0.25, rng=0)
    data = sensing(image)
    result = cs.solve_l1(sensing, data, prior=cs.load_default_prior())
    score = cs.psnr(result.x, image)
    print(f"l1 with the learned prior: {score:.2f} dB from 25% of the measurements")

    baselines = {
        "total variation": {
            "analysis": odl.Gradient(space, pad_mode="symmetric"),
            "isotropic": True,
        },
        "the reweighted DCT": {
            "analysis": cs.DoublySparseTransform(space, np.eye(16), 4, stride=1),
            "reweight": 3,
        },
    }
    leads = []
    for name, options in baselines.items():
        leads.append(score - cs.psnr(cs.solve_l1(sensing, data, tol=0.03, **options).x, image))
        print(f"{leads[-1]:+.2f} dB over {name}")
    cs.plot.comparison(image, result).savefig(picture, dpi=130)
    print(f"{time.perf_counter() - started:.0f} s -> {picture}")
    return min(leads)


if __name__ == "__main__":
    main()
