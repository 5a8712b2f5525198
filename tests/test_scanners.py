"""The examples that start from raw data, and the recipes of the manual's page on scanners."""

import pathlib
import re
import runpy

import matplotlib.pyplot as plt
import pytest

ROOT = pathlib.Path(__file__).parent.parent


@pytest.mark.parametrize(("name", "min_lead"), [("raw_ct", 3), ("raw_mr", 7)])
def test_example_beats_the_direct_method(name, min_lead, tmp_path):
    main = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]
    assert main(step=4, picture=tmp_path / "picture.png") > min_lead
    assert plt.imread(tmp_path / "picture.png").std() > 0.05
    plt.close("all")


def test_recipes():
    page = (ROOT / "docs/scanners.md").read_text(encoding="utf-8")
    setting, *recipes = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    scope = {}
    exec(setting, scope)
    for recipe in recipes:
        exec(recipe, scope)
        found = getattr(scope["result"], "x", scope["result"])
        assert scope["cs"].psnr(found, scope["image"]) > 22, recipe
