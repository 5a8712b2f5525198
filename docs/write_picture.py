"""Draw the README's picture: python docs/write_picture.py. It needs ASTRA."""

import pathlib

import matplotlib.pyplot as plt
import numpy as np
import odl
import pywt
import scipy.ndimage
from odl.applications import tomo

import odl_circsense as cs

rng = np.random.default_rng(0)
photo = pywt.data.camera()[60:252, 160:352]
psf = np.eye(11) / 11
shaken = scipy.ndimage.convolve(1.0 * photo, psf) + rng.normal(0, 1, photo.shape)

coarse, fine = (odl.uniform_discr([-1, -1], [1, 1], (n, n), dtype="float32") for n in (192, 576))
geometry = tomo.parallel_beam_geometry(coarse, 30)
ray, scanner = (tomo.RayTransform(space, geometry) for space in (coarse, fine))
sinogram = scanner(odl.core.phantom.shepp_logan(fine, modified=True)).asarray()
sinogram = sinogram + rng.normal(0, 0.002, sinogram.shape)

panels = {
    "Shaken": (shaken, 255),
    "deconvolve": (cs.deconvolve(shaken, psf).x.asarray(), 255),
    "30 views, filtered back-projection": (tomo.fbp_op(ray)(sinogram).asarray().T[::-1], 0.5),
    "reconstruct": (cs.reconstruct(ray, sinogram, nonnegative=True).x.asarray().T[::-1], 0.5),
}
figure, axes = plt.subplots(1, len(panels), figsize=(12, 3.3), layout="constrained")
for axis, (title, (image, white)) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=white)
    axis.set(title=title, xticks=[], yticks=[])
figure.savefig(pathlib.Path(__file__).with_name("before_after.png"), dpi=80)
