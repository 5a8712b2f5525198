"""Learn a dictionary, a circulant kernel and its rows, sense a photograph, and recover it by l1."""

import time

import odl
import pywt

import odl_circsense as cs


def main(step=1, picture="papers_route.png"):
    training = [pywt.data.ascent() / 255, pywt.data.aero() / 255]
    image = pywt.data.camera()[::step, ::step] / 255
    space = odl.uniform_discr([0, 0], [1, 1], image.shape)

    started = time.perf_counter()
    patches = cs.sample_patches(training, (8, 8), 20_000 // step, rng=0)
    dictionary = cs.PatchDictionary(space, cs.learn_dictionary(patches, 256, 6, rng=0).atoms)
    kernel = cs.learn_kernel(dictionary, mixture="flat", rng=0).kernel
    mask = cs.learn_mask(cs.CirculantOperator(space, kernel), dictionary, 0.3, rng=0).mask
    sensing = cs.CirculantOperator(space, kernel, mask)
    learned = time.perf_counter()
    result = cs.solve_l1(sensing, sensing(image), synthesis=dictionary)
    recovered = time.perf_counter()

    print(
        f"Papers' route, 30% of the measurements: {cs.psnr(result.x, image):.2f} dB "
        f"(learning {learned - started:.1f} s, recovery {recovered - learned:.1f} s) -> {picture}"
    )
    cs.plot.comparison(image, result).savefig(picture, dpi=130)
    return cs.psnr(result.x, image)


if __name__ == "__main__":
    main()
