import numpy as np
import odl
import pytest
import scipy.ndimage
import twins
from odl.applications import tomo
from twins import draw, psnr

import odl_circsense as cs

IMAGE = twins.photograph()
SPACE = odl.uniform_discr([-1, -1], [1, 1], (64, 64), dtype="float32")
PHANTOM = odl.core.phantom.shepp_logan(SPACE, modified=True).asarray()


def learned_kernel():
    patches = cs.sample_patches(twins.training_images(), 8, 4000, rng=0)
    dictionary = cs.PatchDictionary(
        SPACE, cs.learn_dictionary(patches, 128, 6, maxiter=10, rng=0).atoms
    )
    kernel = cs.learn_kernel(dictionary, rng=0).kernel
    return cs.CirculantOperator(SPACE, kernel, cs.random_mask(SPACE.shape, 0.35, rng=0))


SENSORS = {
    "designed": lambda: cs.design_sensing(SPACE, twins.training_images(), 0.3, rng=0),
    "flat": lambda: cs.random_sensing(SPACE, 0.3, rng=0),
    "learned": learned_kernel,
    "blur": lambda: cs.CirculantOperator.from_psf(SPACE, np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256),
    "mr": lambda: cs.MaskedFourierTransform(
        SPACE, cs.variable_density_mask(SPACE.shape, 0.3, rng=0)
    ),
    "ct": lambda: tomo.RayTransform(
        SPACE, tomo.parallel_beam_geometry(SPACE, 20), impl="astra_cpu"
    ),
}


@pytest.mark.parametrize("name", SENSORS)
@pytest.mark.parametrize("image", [PHANTOM, IMAGE[16:80, 16:80]], ids=["phantom", "photograph"])
@pytest.mark.slow
def test_exact_data_are_not_taken_for_noisy(name, image, request):
    if name == "ct" and image is PHANTOM:
        request.applymarker(pytest.mark.xfail(reason="42 dB, which is 2 dB behind noise=0"))
    forward = SENSORS[name]()
    known, unknown = (cs.reconstruct(forward, forward(image), noise=n).x for n in (0, None))
    # Only noise=0 inverts the weakest frequencies of a blur, where rounding would be ruinous.
    assert psnr(unknown, image) > min(psnr(known, image), 36 if name == "blur" else 50) - 1


def test_stating_the_reported_level_changes_little(rng):
    forward = SENSORS["designed"]()
    data = forward(IMAGE[:64, :64]).asarray()
    data = data + 0.2 * data.std() * draw(rng, data.shape)
    first = cs.reconstruct(forward, data)
    assert first.noise > 0
    stated = cs.reconstruct(forward, data, noise=first.noise)
    assert psnr(stated.x, IMAGE[:64, :64]) == pytest.approx(
        psnr(first.x, IMAGE[:64, :64]), abs=0.15
    )


def test_entries_that_a_mask_fills_with_zeros_do_not_hide_noise(rng):
    mask = SPACE.element(1.0 * (rng.random(SPACE.shape) < 0.45))
    forward = odl.BroadcastOperator(*[odl.MultiplyOperator(mask)] * 2)
    data = (IMAGE[:64, :64] + 0.1 * draw(rng, (2, 64, 64))) * mask.asarray()
    assert cs.reconstruct(forward, data, maxiter=1).noise == pytest.approx(0.1, rel=0.35)


@pytest.mark.parametrize("seed", range(3))
def test_denoising_finds_the_level(seed):
    noisy = IMAGE[:64, :64] + 0.1 * draw(np.random.default_rng(seed), (64, 64))
    result = cs.reconstruct(odl.IdentityOperator(odl.rn((64, 64))), noisy)
    assert result.noise == pytest.approx(0.1, rel=0.3)
    assert psnr(result.x, IMAGE[:64, :64]) > psnr(noisy, IMAGE[:64, :64]) + 5


def test_sharp_edges_in_a_sinogram_are_not_taken_for_noise():
    space = odl.uniform_discr([-1, -1], [1, 1], (48, 48), dtype="float32")
    ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, 20), impl="astra_cpu")
    data = ray(odl.core.phantom.shepp_logan(space, modified=True)).asarray()
    noisy = data + 5e-4 * draw(np.random.default_rng(0), data.shape)
    assert 4e-4 < cs.reconstruct(ray, noisy, maxiter=1).noise < 15e-4  # the edges alone give 5e-3


@pytest.mark.parametrize("weighted", [True, False])
def test_low_dose_ct_beats_a_blurred_back_projection(weighted, rng):
    ray = tomo.RayTransform(SPACE, tomo.parallel_beam_geometry(SPACE, 40), impl="astra_cpu")
    image = IMAGE[16:80, 16:80] * (np.hypot(*np.indices(SPACE.shape) - 32) < 28)
    image = 4 * image / ray(image).asarray().max()
    counts = rng.poisson(1000 * np.exp(-ray(image).asarray())).clip(1)
    data = -np.log(counts / 1000)
    x = cs.reconstruct(ray, data, data_weights=counts if weighted else None, nonnegative=True).x
    back = tomo.fbp_op(ray)(data).asarray()
    assert psnr(x, image) > max(
        psnr(scipy.ndimage.gaussian_filter(back, w), image) for w in (0.7, 1, 2)
    )
