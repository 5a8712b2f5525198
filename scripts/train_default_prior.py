"""Train the prior that `load_default_prior` returns, on free photographs and synthetic images.

The photographs ship with scikit-image, and are in the public domain or under CC0; docs/l1.md
credits them. ``camera`` is left out, since the examples and tests reconstruct it.
"""

import argparse
import pathlib

import numpy as np
import odl
import skimage

import odl_circsense as cs

SCENES = "astronaut", "chelsea", "coffee", "rocket", "coins"
TEXTURES = "brick", "grass", "gravel", "immunohistochemistry", "text"
OUTPUT_PATH = pathlib.Path(cs.__file__).parent / "priors" / "default_prior.npz"


def load_photograph(name):
    image = skimage.util.img_as_float(getattr(skimage.data, name)())
    return skimage.color.rgb2gray(image) if image.ndim == 3 else image


def draw_dead_leaves(textures, rng, size=512):
    """Draw occluding ellipses of all sizes, each flat, striped or textured; then bin the pixels."""
    image = np.full((size, size), 0.5)
    for radius in np.sort(5 / rng.uniform(0.0006, 1, 700) ** 0.5)[::-1]:
        center, reach = rng.uniform(0, size, 2), 2.5 * radius
        window = tuple(slice(int(max(c - reach, 0)), int(min(c + reach, size))) for c in center)
        offsets = (np.mgrid[window].T - center).T
        rotated = (offsets[0] + 1j * offsets[1]) * 1j ** rng.uniform(0, 4)
        along, across = rotated.real, rotated.imag
        aspect = rng.uniform(1, 2.5)
        values = rng.uniform(0.25, 0.75) + rng.normal(0, 0.05) * along / radius
        if (kind := rng.random()) < 0.3:
            phases = (across + rng.normal(0, 0.1) * along**2 / radius) / rng.uniform(0.9, 4)
            values += rng.uniform(0.02, 0.25) * np.tanh(rng.uniform(1, 3) * np.sin(phases))
        elif kind < 0.7:
            texture = textures[rng.integers(len(textures))][window]
            values += rng.uniform(0.1, 0.8) * (texture - texture.mean())
        mask = np.hypot(along / aspect, across * aspect) < radius
        image[window][mask] = values[mask]
    return skimage.transform.downscale_local_mean(skimage.filters.gaussian(image, 0.6), 2)


def build_images(rng):
    """Return each photograph at several sizes, transposed at random, and some synthetic images."""
    images = []
    for name in *SCENES, *SCENES, *TEXTURES:
        photograph = load_photograph(name)
        for zoom in 1.0, 0.7, 0.5:
            image = skimage.transform.rescale(photograph, zoom, order=3, anti_aliasing=False)
            images.append(image.T if rng.random() < 0.5 else image)
    textures = [load_photograph(name) for name in ("brick", "grass", "gravel")]
    return images + [draw_dead_leaves(textures, rng) for _ in range(24)]


def train_prior(images, step_count):
    """Train in turn for random and for designed circulant sensing, and for denoising."""
    space = odl.rn((64, 64), dtype="float32")
    instruments = [
        (cs.random_sensing(space, 0.25, rng=1), None),
        (cs.design_sensing(space, images, 0.25, rng=2), 0.0005),
        (cs.random_sensing(space, 0.25, rng=3), 0.01),
        (None, None),
    ]
    forward, noise = zip(*instruments, strict=True)
    return cs.learn_prior(images, forward=forward, noise=noise, maxiter=step_count, rng=0).prior


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2800)
    parser.add_argument("--output", type=pathlib.Path, default=OUTPUT_PATH)
    options = parser.parse_args()
    cs.save(options.output, train_prior(build_images(np.random.default_rng(0)), options.steps))
