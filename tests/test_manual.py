"""The code of the manual's pages that have no test of their own, and the links of all pages."""

import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_python_blocks(page):
    """Yield the shared scope after each block."""
    scope, text = {}, (ROOT / "docs" / page).read_text(encoding="utf-8")
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, scope)
        yield scope


def test_the_page_on_cameras():
    scores = [
        scope["cs"].psnr(scope["result"].x, scope["image"])
        for scope in run_python_blocks("cameras.md")
    ]
    assert len(scores) == 6 and min(scores) > 22


def test_the_page_on_conventions():
    pytest.importorskip("torch")
    (scope,) = run_python_blocks("conventions.md")
    assert scope["psf"].detach().numpy() == pytest.approx(1 / 9, abs=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
