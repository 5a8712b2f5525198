"""The examples at a quarter of their size, and the code in the manual."""

import pathlib
import re
import runpy

import matplotlib.pyplot as plt
import pytest

ROOT = pathlib.Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("name", "options", "least_decibels"),
    [
        ("best_route", {}, 27),
        ("papers_route", {}, 19),
        ("main_job", {}, 0.3),
        ("channel_estimation", {}, -6),
        ("sparse_view_ct", {"impl": "skimage"}, 6),
        ("undersampled_mr", {}, 24),
        ("deblurring", {}, 6),
        ("own_pdhg", {}, 21),
        ("dask_stack", {}, 20),
        ("blurred_photograph", {}, 12),
        ("lensless_camera", {}, 35),
        ("fluorescence_stack", {}, 5),
        ("super_resolution", {}, 2.5),
        ("snapshot_video", {}, 22),
    ],
)
def test_example(name, options, least_decibels):
    main = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]
    assert main(step=4, **options) > least_decibels
    assert plt.imread(f"{name}.png").std() > 0.05


@pytest.mark.parametrize(
    ("name", "dependency", "step", "min_decibels"),
    [
        ("long_trace", "torch", 8, 30),
        ("coupled_training", "torch", 4, 24),
    ],
)
@pytest.mark.slow
def test_example_with_an_optional_dependency(name, dependency, step, min_decibels):
    pytest.importorskip(dependency)
    assert runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](step=step) > min_decibels
    assert plt.imread(f"{name}.png").std() > 0.05


def test_code_in_the_page_on_signals():
    scope = {}
    for block in python_blocks(ROOT / "docs/signals.md"):
        exec(block, scope)
        assert scope["cs"].psnr(scope["result"].x, scope["channel"]) > 45


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/choosing.md"])
def test_code_in_the_manual(page):
    scope, blocks = {}, python_blocks(ROOT / page)
    assert blocks
    for block in blocks:
        exec(block, scope)
        assert scope["cs"].psnr(scope["result"].x, scope["image"]) > 22


def test_the_api_reference_is_current():
    writer = runpy.run_path(str(ROOT / "docs/write_api.py"))
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["page"]()
