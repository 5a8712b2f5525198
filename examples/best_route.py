"""Design a sensing operator from two photographs, sense a third, and reconstruct it."""

import time

import odl
import pywt

import odl_circsense as cs


def main(step=1, picture="best_route.png"):
    training = [pywt.data.ascent() / 255, pywt.data.aero() / 255]
    image = pywt.data.camera()[::step, ::step] / 255
    space = odl.uniform_discr([0, 0], [1, 1], image.shape)

    started = time.perf_counter()
    sensing = cs.design_sensing(space, training, ratio=0.3, rng=0)
    designed = time.perf_counter()
    result = cs.reconstruct(sensing, sensing(image))
    recovered = time.perf_counter()

    print(
        f"Best route, 30% of the measurements: {cs.psnr(result.x, image):.2f} dB "
        f"(design {designed - started:.1f} s, recovery {recovered - designed:.1f} s) -> {picture}"
    )
    cs.plot.comparison(image, result).savefig(picture, dpi=130)
    return cs.psnr(result.x, image)


if __name__ == "__main__":
    main()
