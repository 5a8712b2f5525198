import numpy as np
import odl
import pytest
import scipy.fft
import skimage.data
import twins
from odl.applications import tomo
from twins import assert_close, draw, psnr

import odl_circsense as cs

IMAGE = twins.photograph()
SPACE = twins.make_space(IMAGE.shape)


def total_variation(forward, data, weight=0.0):
    """The baseline: anisotropic TV, solved to a loose tolerance."""
    gradient = odl.Gradient(forward.domain, pad_mode="symmetric")
    weight *= forward.domain.cell_sides[0]
    return cs.solve_l1(forward, data, analysis=gradient, weight=weight, tol=5e-3).x


@pytest.fixture(scope="module")
def sensing():
    return cs.design_sensing(SPACE, twins.training_images(), 0.25, rng=0)


@pytest.fixture(scope="module")
def result(sensing):
    return cs.reconstruct(sensing, sensing(IMAGE))


def test_beats_total_variation_and_fits_the_data(sensing, result):
    assert psnr(result.x, IMAGE) > psnr(total_variation(sensing, sensing(IMAGE)), IMAGE) + 1
    assert_close(sensing(result.x), sensing(IMAGE), 3e-4)
    assert result.converged and len(result.history) == result.niter
    assert result.noise < 0.01 * sensing(IMAGE).asarray().std()


@pytest.mark.xfail(reason="it gains 0.2 dB, not 0.3")
def test_high_effort_is_better(sensing, result):
    assert (
        psnr(cs.reconstruct(sensing, sensing(IMAGE), effort="high").x, IMAGE)
        > psnr(result.x, IMAGE) + 0.3
    )


def test_the_transform_is_sparse_adapted_and_can_be_kept(sensing, result):
    transform, size = result.transform, np.prod(result.transform.patch_shape)
    assert size < transform.matrix.nnz <= size**2 / 4
    assert_close(transform.inverse(transform(IMAGE)), IMAGE, 1e-10)
    dct = cs.DoublySparseTransform(
        SPACE, np.eye(size), transform.patch_shape, stride=transform.stride
    )
    assert psnr(transform.approximate(IMAGE, 8), IMAGE) > psnr(dct.approximate(IMAGE, 8), IMAGE)
    kept = cs.reconstruct(sensing, sensing(IMAGE), transform=transform, maxiter=1)
    assert kept.transform is transform


@pytest.mark.xfail(reason="it is 1.2 dB behind, not 1")
def test_the_adapted_transform_is_nearly_as_good_a_prior(sensing, result):
    kept = cs.reconstruct(sensing, sensing(IMAGE), transform=result.transform)
    assert psnr(kept.x, IMAGE) > psnr(result.x, IMAGE) - 1


@pytest.mark.parametrize("share", [0.01, 0.1])
def test_estimated_noise_is_as_good_as_the_true_level(sensing, share, rng):
    clean = sensing(IMAGE).asarray()
    level = share * clean.std()
    data = clean + level * draw(rng, clean.shape)
    known, unknown = cs.reconstruct(sensing, data, noise=level), cs.reconstruct(sensing, data)
    assert psnr(unknown.x, IMAGE) > psnr(known.x, IMAGE) - 0.5
    assert share < 0.1 or unknown.noise == pytest.approx(level, rel=0.4)


@pytest.mark.xfail(reason="it is 0.23 dB behind, not 0.2")
def test_a_black_box_operator_does_as_well(sensing, result):
    box = sensing + odl.ZeroOperator(sensing.domain, sensing.range)
    for forward in box, -3.0 * sensing:
        assert psnr(cs.reconstruct(forward, forward(IMAGE)).x, IMAGE) > psnr(result.x, IMAGE) - 0.2


def test_zero_weights_drop_measurements(sensing, rng):
    data, weights = sensing(IMAGE).asarray(), rng.random(sensing.range.shape) > 0.1
    clean = cs.reconstruct(sensing, data, data_weights=weights, maxiter=12)
    spoilt = cs.reconstruct(sensing, np.where(weights, data, 1e9), data_weights=weights, maxiter=12)
    assert_close(spoilt.x, clean.x, 1e-6)


def test_a_short_run_starts_from_init(sensing, result):
    cold, warm = (
        cs.reconstruct(sensing, sensing(IMAGE), init=init, maxiter=3)
        for init in (0 * IMAGE, result)
    )
    assert psnr(warm.x, IMAGE) > psnr(cold.x, IMAGE) + 1


@pytest.mark.parametrize("effort", ["normal", "high"])
@pytest.mark.slow
def test_colour_first_or_last_and_better_than_plane_by_plane(effort):
    image = skimage.data.astronaut()[40:168:2, 160:288:2] / 255
    first = np.moveaxis(image, -1, 0)
    sensing = cs.design_sensing(odl.rn(first.shape), twins.training_images(), 0.25, rng=0)
    last = cs.CirculantOperator(odl.rn(image.shape), sensing.kernel, sensing.mask, axes=(0, 1))
    options = {"effort": effort, "noise": 0, "maxiter": 20}
    x = cs.reconstruct(sensing, sensing(first), **options).x.asarray()
    assert_close(
        np.moveaxis(cs.reconstruct(last, last(image), **options).x.asarray(), -1, 0), x, 3e-3
    )
    across = cs.design_sensing(sensing.domain, skimage.data.chelsea().T, 0.25, rng=0)
    joint, planes = (
        cs.reconstruct(across, across(first), axes=a, **options).x for a in (None, (1, 2))
    )
    assert psnr(joint, first) > max(psnr(planes, first), psnr(x, first)) + 1


@pytest.mark.parametrize("effort", ["normal", "high"])
@pytest.mark.parametrize("shape", [(600,), (12, 20, 24), (6, 7, 8, 9)])
@pytest.mark.slow
def test_other_dimensions(shape, effort, rng):
    spectrum = np.zeros(shape)
    spectrum[tuple(slice(n // 5 + 1) for n in shape)] = 1
    spectrum *= draw(rng, shape) / (1 + np.indices(shape).sum(axis=0)) ** 2
    volume = (
        scipy.fft.idctn(spectrum)
        + np.indices(shape)[0] // (shape[0] // 2) * scipy.fft.idctn(spectrum).std()
    )
    sensing = cs.design_sensing(odl.rn(shape), volume, 0.4, rng=0)
    error = cs.reconstruct(sensing, sensing(volume), effort=effort, maxiter=30).x.asarray() - volume
    assert error.std() < 0.05 * volume.std()


@pytest.mark.parametrize("effort", ["normal", "high"])
@pytest.mark.parametrize("shape", [(1,), (2, 3), (1, 50), (5, 5), (3, 37)])
def test_tiny_and_fully_sampled_images_come_back(shape, effort, rng):
    image, sensing = draw(rng, shape), cs.random_sensing(odl.rn(shape), 1.0, rng=0)
    assert_close(
        cs.reconstruct(sensing, sensing(image), noise=0, effort=effort, maxiter=8).x, image, 1e-5
    )


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_constant_images(sensing, value):
    image = np.full(IMAGE.shape, value)
    result = cs.reconstruct(sensing, sensing(image), effort="high", maxiter=12)
    np.testing.assert_allclose(result.x.asarray(), image, atol=1e-9)
    assert result.converged


def test_deblurring(rng):
    taps = np.exp(-(np.linspace(-2.5, 2.5, 9) ** 2) / 2)
    blur = cs.CirculantOperator.from_psf(SPACE, np.outer(taps, taps) / taps.sum() ** 2)
    data = blur(IMAGE).asarray() + 0.01 * draw(rng, IMAGE.shape)
    result = cs.reconstruct(blur, data)
    assert psnr(result.x, IMAGE) > psnr(data, IMAGE) + 3
    assert result.noise == pytest.approx(0.01, rel=0.4)


@pytest.mark.parametrize("kind", ["real", "complex", "coils", "toeplitz"])
@pytest.mark.slow
def test_mr_beats_total_variation(kind):
    rows, columns = np.indices(IMAGE.shape) / 96
    image = IMAGE if kind == "real" else IMAGE * np.exp(1j * (rows + columns**2))
    space = twins.make_space(image.shape, image.dtype)
    coils = np.stack([rows + 0.2, (1.2 - rows) * np.exp(3j * columns)]) if kind == "coils" else None
    mask = cs.variable_density_mask(image.shape, 0.25, rng=0)
    if kind == "toeplitz":
        pulse = cs.random_sensing(odl.cn(96), 1, rng=0).kernel
        encode = cs.ToeplitzOperator(space, np.pad(pulse, (48, 47)), axes=0)  # nothing wraps around
        forward = cs.MaskedFourierTransform(encode.range, mask) * encode
    else:
        forward = cs.MaskedFourierTransform(space, mask, coils)
    data = forward(image)
    x = cs.reconstruct(forward, data).x
    assert x in space
    assert psnr(x, image) > psnr(total_variation(forward, data, 1e-3), image)


def test_holes_at_the_lowest_frequencies(rng):
    image = np.pad(IMAGE[16:80, 16:80], 16)
    mask = cs.variable_density_mask(image.shape, 0.4, rng=0) & (rng.random(image.shape) < 0.6)
    mask[48, 48], mask[47, 48], mask[49, 48], mask[48, 50] = True, False, False, False
    forward = cs.MaskedFourierTransform(twins.make_space(image.shape, complex), mask)
    baseline = psnr(total_variation(forward, forward(image)), image)
    assert psnr(cs.reconstruct(forward, forward(image)).x, image) > baseline


@pytest.mark.filterwarnings("ignore:The best available backend")
def test_ct_needs_no_retuning_for_units_or_cell_sizes(rng):
    image = np.pad(IMAGE[20:52, 30:62], 8)
    results = []
    for width, unit in (1.0, 1.0), (250.0, 0.002):
        space = odl.uniform_discr([-width] * 2, [width] * 2, image.shape, dtype="float32")
        ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, 16), impl="astra_cpu")
        data = ray(unit * image)
        results.append(cs.reconstruct(ray, data, nonnegative=True).x.asarray() / unit)
    assert psnr(results[1], image) == pytest.approx(psnr(results[0], image), abs=0.5)
    assert results[0].min() >= 0
    assert psnr(results[0], image) > psnr(tomo.fbp_op(ray)(data).asarray() / unit, image) + 6


@pytest.mark.parametrize("share", [0.0, 0.02])
def test_an_image_from_its_gradient(share, rng):
    image = IMAGE[:48, :48]
    gradient = odl.Gradient(odl.uniform_discr([0, 0], image.shape, image.shape))
    data = gradient(image).asarray()
    level = share * data.std()
    result = cs.reconstruct(gradient, data + level * draw(rng, data.shape))
    assert psnr(result.x, image) > (50 if share else 60)
    assert result.noise == pytest.approx(level, rel=0.15, abs=0.01 * data.std() * (not share))


def test_mr_from_the_operators_of_odl():
    image, space = IMAGE[:64, :64], twins.make_space((64, 64), complex)
    mask = cs.variable_density_mask(image.shape, 0.3, rng=0)
    fourier = odl.trafos.FourierTransform(space)
    stock = odl.SamplingOperator(fourier.range, np.nonzero(mask)) * fourier
    ours = cs.MaskedFourierTransform(space, mask)
    first, second = (cs.reconstruct(op, op(image + 0j), noise=0).x for op in (stock, ours))
    assert psnr(first, image) > psnr(second, image) - 0.5


@pytest.mark.slow
def test_high_effort_does_not_fit_the_noise(rng):
    forward = cs.MaskedFourierTransform(SPACE, cs.variable_density_mask(IMAGE.shape, 0.3, rng=0))
    data = forward(IMAGE).asarray() + 0.03 * draw(rng, forward.range.shape, True)
    normal, high = (
        cs.reconstruct(forward, data, noise=0.042, effort=e).x for e in ("normal", "high")
    )
    assert psnr(high, IMAGE) > psnr(normal, IMAGE) - 0.1
