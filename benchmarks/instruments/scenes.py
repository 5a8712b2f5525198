"""Random scenes with values from 0 to 1, and random PSFs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.ndimage as ndi
from PIL import Image, ImageDraw

from ..common import grey


def bin_pixels(image, factor):
    return image.reshape(len(image) // factor, factor, -1, factor).mean((1, 3))


def compute_radii(side):
    return np.hypot(*(np.indices((side, side)) - (side - 1) / 2))


def draw_psf(rng, width_factor=1.0):
    """Return a Gaussian, a disc, a camera shake or a profile with long tails, of 25x25 taps."""
    radii, kind, size = compute_radii(25) / width_factor, rng.integers(4), rng.uniform(1.2, 2.4)
    velocities = np.cumsum(rng.normal(size=(2, 400)), 1) + rng.normal(0, 10, (2, 1))
    path = np.cumsum(velocities, 1)
    path -= path.mean(1, keepdims=True)
    path *= 5 * size * width_factor / np.ptp(path, axis=1).max()
    psf = [
        np.exp(-(radii**2) / (2 * size**2)),
        (1.8 * size + 0.5 - radii).clip(0, 1),
        ndi.gaussian_filter(np.histogram2d(*path, 25, [[-12.5, 12.5]] * 2)[0], 0.5),
        (1 + (radii / size) ** 2) ** -2.0,
    ][kind]
    return psf / psf.sum()


@dataclass
class SceneSource:
    """Draws square scenes from the data directory with one random generator."""

    directory: Path
    rng: np.random.Generator

    def _read_random_image(self, pattern):
        paths = sorted(self.directory.glob(pattern))
        return grey(paths[self.rng.integers(len(paths))])

    def draw_photograph(self, side):
        image = self._read_random_image("bsds300/test/*.jpg")
        factor = 2 if 2 * side <= min(image.shape) else 1
        row, column = (self.rng.integers(size - factor * side + 1) for size in image.shape)
        return bin_pixels(image[row:, column:][: factor * side, : factor * side], factor)

    def draw_beads(self, side):
        image, count = np.zeros((side, side)), side**2 // 200
        amplitudes = self.rng.lognormal(0, 0.6, count)
        image.flat[self.rng.choice(side**2, count, replace=False)] = amplitudes
        image = ndi.gaussian_filter(image, 0.9)
        return image / image.max()

    def draw_text(self, side):
        page = Image.new("L", (side, side), 235)
        for row in range(0, side, 13):
            letters = self.rng.choice(list("aeinrstlodg  KW47"), side // 4)
            ImageDraw.Draw(page).text((1, row), "".join(letters), 20)
        return np.asarray(page) / 255

    def draw_scene(self, side):
        """Return a photograph in two draws of three, and otherwise beads or text."""
        methods = [self.draw_photograph] * 4 + [self.draw_beads, self.draw_text]
        return methods[self.rng.integers(6)](side)

    def draw_ct_slice(self, side):
        """Return a rotated slice within the inscribed circle; water is 0.4."""
        units = np.load(self.directory / "ct/slices_hu.npz")[self.rng.choice(["head", "abdomen"])]
        image = units.clip(-1000, 1500) / 2500 + 0.4
        image = ndi.rotate(image, self.rng.uniform(0, 360), reshape=False, order=1)
        image = ndi.zoom(ndi.gaussian_filter(image, 200 / side), side / len(image), order=1)
        return image * (compute_radii(side) < side / 2)

    def draw_brain(self, side):
        image = self._read_random_image("mr/brain/*.png")
        return ndi.zoom(ndi.gaussian_filter(image, 100 / side), side / len(image), order=1)

    def draw_specimen(self, side):
        """Return nuclei, filaments or puncta on a dark background."""
        rng, shape = self.rng, (side, side)
        field = ndi.gaussian_filter(rng.normal(size=shape), 4)
        field /= field.std()
        puncta = ndi.gaussian_filter(
            rng.lognormal(0, 0.4, shape) * (rng.random(shape) < 0.004), 0.6
        )
        nuclei = (field > 0.8) * (1 + 0.5 * ndi.gaussian_filter(rng.normal(size=shape), 1))
        image = [nuclei, np.exp(-((field / 0.15) ** 2)), puncta][rng.integers(3)].clip(0)
        return image / image.max()
