"""Spellings, batches, priors, strength and bounds of reconstruct."""

import numpy as np
import odl
import pytest
import scipy.ndimage
import skimage.restoration
import twins
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import assert_close, draw, psnr

import odl_circsense as cs

IMAGE = twins.photograph()[24:64, 24:64]
SPACE = odl.rn(IMAGE.shape)
PSF = np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256
BLUR = cs.CirculantOperator.from_psf(SPACE, PSF)
DATA = scipy.ndimage.convolve(twins.photograph(), PSF)[24:64, 24:64]
DATA = DATA + 0.01 * draw(np.random.default_rng(0), IMAGE.shape)


def spelled(name, mask, unit):
    """Return an operator, its data and options, all for the blur under one mask."""

    def masked(part):
        return unit * cs.CirculantOperator.from_psf(SPACE, PSF, part)

    data, upper = unit * DATA, mask & (np.indices(mask.shape)[0] < 17)
    return {
        "mask": (masked(mask), data[mask], {}),
        "identity": (masked(mask) * odl.IdentityOperator(SPACE), data[mask], {}),
        "scalars": (-0.5 * (masked(mask) * 4.0), -2 * data[mask], {}),
        "weights": (unit * BLUR, np.where(mask, data, np.nan), {"data_weights": mask}),
        "product": (odl.MultiplyOperator(SPACE.element(unit * mask)) * BLUR, data * mask, {}),
        "sampling": (odl.SamplingOperator(SPACE, np.nonzero(mask)) * (unit * BLUR), data[mask], {}),
        "halves": (
            odl.BroadcastOperator(masked(mask & ~upper), masked(upper)),
            [data[mask & ~upper], data[upper]],
            {},
        ),
    }[name]


@settings(max_examples=7, deadline=None, derandomize=True)
@given(
    st.sampled_from(["identity", "scalars", "weights", "product", "sampling", "halves"]),
    st.integers(0, 99),
    st.sampled_from([1.0, 1e-15, 1e12]),
)
def test_equivalent_spellings_give_the_same_image(name, seed, unit):
    mask = np.random.default_rng(seed).random(IMAGE.shape) < 0.8
    first, second = (
        cs.reconstruct(forward, data, **options).x
        for forward, data, options in (spelled("mask", mask, 1.0), spelled(name, mask, unit))
    )
    assert_close(second, first, 3e-3)


def test_rescaled_rows_of_exact_data_change_little(rng):
    sensing = cs.random_sensing(SPACE, 0.4, rng=0)
    scaled = sensing.range.element(10 ** rng.uniform(-2, 2, sensing.range.shape)) @ sensing
    first, second = (cs.reconstruct(op, op(IMAGE)).x for op in (sensing, scaled))
    assert psnr(second, IMAGE) == pytest.approx(psnr(first, IMAGE), abs=0.3)


@pytest.mark.slow
def test_batch_items_come_out_as_they_do_alone():
    factors = np.array([1, 1e-4, 0, 3, 1])[:, None, None]
    batch = cs.CirculantOperator.from_psf(odl.rn((5, *IMAGE.shape)), PSF)
    result, alone = cs.reconstruct(batch, factors * DATA), cs.reconstruct(BLUR, DATA)
    for item, factor in zip(result.x.asarray(), factors.ravel(), strict=True):
        np.testing.assert_allclose(item, factor * alone.x.asarray(), atol=3e-3 * factor)
    assert len(result.choices) == 5 and "item 4" in str(result)


def test_any_denoiser_is_a_prior_in_the_callers_unit():
    seen = []

    def denoise(image, sigma):
        seen.append((image.mean(), sigma))
        return skimage.restoration.denoise_nl_means(image, 5, 5, 0.7 * sigma, sigma=sigma)

    result = cs.reconstruct(BLUR, 1000 * DATA, prior=denoise)
    assert psnr(result.x, 1000 * IMAGE) > psnr(DATA, IMAGE) + 1
    assert seen[-1][0] == pytest.approx(1000 * IMAGE.mean(), rel=0.1) and 1 < seen[-1][1] < 200
    assert result.choices[0].priors == {"the given denoiser": 1}


def test_strength_trades_the_fit_for_smoothness():
    results = [cs.reconstruct(BLUR, DATA, prior="tv", strength=s) for s in (0.1, 1, 10)]
    assert np.all(np.diff([np.abs(np.diff(r.x.asarray())).sum() for r in results]) < 0)
    assert np.all(np.diff([r.residual.std() for r in results]) > 0)
    assert np.argmax([psnr(r.x, IMAGE) for r in results]) == 1


def test_bounds_hold_and_known_pixels_help(rng):
    sensing, known = cs.random_sensing(SPACE, 0.2, rng=0), rng.random(IMAGE.shape) < 0.3
    bounds = np.where(known, IMAGE, IMAGE.min()), np.where(known, IMAGE, IMAGE.max())
    free, bounded = (cs.reconstruct(sensing, sensing(IMAGE), bounds=b).x for b in (None, bounds))
    np.testing.assert_array_equal(bounded.asarray().clip(*bounds), bounded.asarray())
    assert psnr(bounded, IMAGE) > psnr(free, IMAGE) + 2


def test_converged_is_false_while_the_image_still_moves():
    assert not cs.reconstruct(BLUR, DATA, init=0 * DATA, maxiter=3).converged


def test_the_plot_shows_the_residual_and_the_curve():
    result = cs.reconstruct(BLUR, DATA)
    picture, curve = cs.plot.fit(result).axes[:2]
    np.testing.assert_array_equal(picture.images[0].get_array(), result.residual)
    np.testing.assert_array_equal(curve.lines[0].get_xydata(), result.choices[0].curve)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "gauss"}, "noise must"),
        ({"noise": cs.Poisson(-1)}, "background must"),
        ({"prior": "bm3d"}, "prior must"),
        ({"prior": lambda image, sigma: image[1:]}, "the result of prior must have shape"),
        ({"strength": 0}, "strength must"),
        ({"bounds": (1, 0)}, "bounds must"),
        ({"bounds": (None, -1), "nonnegative": True}, "bounds must"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.reconstruct(BLUR, DATA, **options)


def test_bounds_in_the_wrong_unit_are_reported_with_the_true_residual():
    with pytest.warns(cs.MisfitWarning, match="bounds"):
        result = cs.reconstruct(odl.IdentityOperator(SPACE), 255 * DATA, bounds=(0, 1))
    assert_close(result.residual, 255 * DATA - result.x.asarray(), 1e-5)


@pytest.mark.parametrize(("value", "bounds"), [(0, (0.1, None)), (2, (None, 1)), (0, (1, None))])
def test_constant_data_outside_the_bounds_give_the_bound(value, bounds):
    with pytest.warns(cs.MisfitWarning):
        x = cs.reconstruct(BLUR, 0 * DATA + value, bounds=bounds).x.asarray()
    np.testing.assert_allclose(x, bounds[0] or bounds[1], rtol=1e-3)


def test_overstated_noise_is_no_misfit():
    assert cs.reconstruct(BLUR, DATA, noise=0.03).misfit < 1.2
