"""Settings as a value: selected, saved, loaded and applied."""

import json
from dataclasses import replace
from pathlib import Path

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
from odl_circsense.recovery import batches

SCENE = twins.photograph()
WINDOW = np.s_[20:68, 16:72]
IMAGE, PSF = SCENE[WINDOW], np.outer([1, 4, 6, 4, 1], [1, 2, 3, 2, 1]) / 144
BLURRED = scipy.ndimage.convolve(SCENE, PSF)[WINDOW]
BLUR = cs.ConvolutionOperator(odl.rn(IMAGE.shape), PSF)
SCANNER = cs.MaskedFourierTransform(odl.cn(IMAGE.shape), cs.line_mask(IMAGE.shape, 0.5, rng=0))


def add_noise(values, seed, std=0.01):
    return values + std * draw(np.random.default_rng(seed), values.shape, np.iscomplexobj(values))


PROBLEMS = {
    "blur": (BLUR, add_noise(BLURRED, 0), {"nonnegative": True}),
    "counts": (500 * BLUR, np.random.default_rng(0).poisson(500 * BLURRED), {"noise": "poisson"}),
    "mr": (SCANNER, add_noise(SCANNER(IMAGE).asarray(), 0), {}),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_saved_settings_repeat_the_result_without_a_search(name, tmp_path, monkeypatch):
    forward, data, options = PROBLEMS[name]
    result = cs.reconstruct(forward, data, **options)
    cs.save_settings(tmp_path / "settings.json", result.settings)
    monkeypatch.delattr(batches, "select_image_settings")
    loaded = cs.load_settings(tmp_path / "settings.json")
    assert loaded == result.settings
    assert_close(cs.reconstruct(forward, data, settings=loaded).x, result.x, 1e-6)


def test_a_file_of_format_1_opens():
    loaded = cs.load_settings(Path(__file__).parents[1] / "format_1" / "settings.json")
    data = add_noise(BLURRED, 5)
    assert psnr(cs.reconstruct(BLUR, data, settings=loaded).x, IMAGE) > psnr(data, IMAGE) + 2


def test_the_weight_is_in_the_callers_units():
    """The documented objective is ``|x - data|^2 / 2 + weight TV(x)``."""
    data, identity = 40 * add_noise(IMAGE, 0, 0.1), odl.IdentityOperator(BLUR.domain)
    result = cs.reconstruct(identity, data, prior="tv", tol=0, maxiter=150)
    weight = result.settings.images[0].priors[0].weight
    expected = skimage.restoration.denoise_tv_chambolle(data, weight, eps=1e-9, max_num_iter=2000)
    assert_close(result.x, expected, 2e-3)


@settings(max_examples=3)
@given(st.integers(0, 999))
def test_transposing_or_another_noise_draw_changes_the_score_by_under_1_db(seed):
    first, second = (add_noise(BLURRED, seed + index) for index in (0, 1))
    images = [cs.deconvolve(data, PSF).x.asarray() for data in (first, second)]
    images.append(cs.deconvolve(first.T, PSF.T).x.asarray().T)
    assert np.ptp([psnr(image, IMAGE) for image in images]) < 1


def test_settings_from_a_crop_serve_a_large_image():
    scene = twins.training_images()[0][:200, :200]
    data = add_noise(scipy.ndimage.convolve(scene, PSF), 0)
    result = cs.deconvolve(data, PSF, prior="tv")
    scores = [
        psnr(cs.deconvolve(data, PSF, settings=result.settings, strength=strength).x, scene)
        for strength in (0.4, 2.5)
    ]
    assert psnr(result.x, scene) > max(scores) - 0.3


@pytest.fixture(scope="module")
def tv_settings():
    return cs.select_settings(BLUR, add_noise(BLURRED, 0), prior="tv", boundary="extended")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "poisson"}, "noise must be gaussian"),
        ({"boundary": "zero"}, "boundary must be"),
        ({"data_weights": 1 + IMAGE}, "data_weights must be 0 or 1"),
    ],
)
def test_options_that_contradict_settings_are_refused(tv_settings, options, message):
    with pytest.raises(ValueError, match=message):
        cs.reconstruct(BLUR, BLURRED, settings=tv_settings, **options)


def test_settings_for_another_unit_give_a_warning(tv_settings):
    with pytest.warns(cs.MisfitWarning, match="settings="):
        cs.reconstruct(BLUR, 255 * add_noise(BLURRED, 0), settings=tv_settings)


def test_invalid_values_and_files_are_refused(tv_settings, tmp_path):
    with pytest.raises(ValueError, match="weight must"):
        replace(tv_settings.images[0].priors[0], weight=-1)
    cs.save_settings(path := tmp_path / "settings.json", tv_settings)
    text = path.read_text()
    for content in text[:-20], "[]", json.dumps(json.loads(text) | {"version": 99}):
        path.write_text(content)
        with pytest.raises(ValueError, match=r"settings\.json"):
            cs.load_settings(path)


class ScipyBlur(odl.Operator):
    def __init__(self, psf):
        super().__init__(BLUR.domain, BLUR.domain, linear=True)
        self.psf = psf

    def _call(self, x):
        return scipy.ndimage.convolve(x.asarray(), self.psf, mode="constant")


def test_a_registered_structure_is_used_and_verified(tv_settings):
    cs.register_structure(ScipyBlur, lambda operator: cs.ConvolutionOperator(operator.domain, PSF))
    first, second = (
        cs.reconstruct(forward, BLURRED, settings=tv_settings).x
        for forward in (ScipyBlur(PSF), BLUR)
    )
    assert_close(first, second, 1e-6)
    with pytest.raises(ValueError, match="build_structure must return an operator equal"):
        cs.reconstruct(ScipyBlur(PSF.T), BLURRED)
