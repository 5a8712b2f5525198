"""A 3D block of video through sensing, a dictionary, a transform and reconstruct."""

import numpy as np
import odl

import odl_circsense as cs

from .common import Table, command_line, duration, save_images, timed


def main():
    options = command_line(__doc__)
    frames = np.load(options.data / "video/carphone_luma.npz")["frames"] / 255
    training, block = frames[:60], frames[90 : 98 if options.quick else 106, 24:88, 50:114]
    space = odl.rn(block.shape)
    patches = cs.sample_patches(training, (4, 4, 4), 20_000, rng=0)
    dictionary = cs.PatchDictionary(space, cs.learn_dictionary(patches, 256, 6, rng=0).atoms)
    transform = cs.DoublySparseTransform(space, cs.learn_transform(patches, 8).matrix, 4, stride=2)
    kernel = cs.learn_kernel(dictionary, rng=0).kernel
    learned = cs.CirculantOperator(space, kernel, cs.random_mask(space.shape, 0.2, rng=0))
    designed = cs.design_sensing(space, training, 0.2, rng=0)
    routes = {
        "learned kernel, dictionary": lambda: cs.solve_l1(
            learned, learned(block), synthesis=dictionary
        ),
        "learned kernel, transform": lambda: cs.solve_l1(
            learned, learned(block), analysis=transform
        ),
        "designed kernel, reconstruct": lambda: cs.reconstruct(designed, designed(block)),
        'the same, effort="high"': lambda: cs.reconstruct(designed, designed(block), effort="high"),
    }
    table = Table(f"Carphone, {'x'.join(map(str, block.shape))}, 20%", "route", "PSNR", "time")
    pictures = {"truth": block[4]}
    for name, route in routes.items():
        seconds, result = timed(route)
        table.row(name, cs.psnr(result.x, block, peak=1), duration(seconds))
        pictures[name] = result.x.asarray()[4]
    save_images(options.out / "video.png", pictures, vmin=0, vmax=1)


if __name__ == "__main__":
    main()
