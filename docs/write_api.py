"""Write docs/api.md from the docstrings."""

import inspect
import pathlib
import re

import odl_circsense as cs
from odl_circsense.core.iteration import Result
from odl_circsense.noise.settings import NoiseSettings
from odl_circsense.recovery.settings import ImageSettings, PriorSettings
from odl_circsense.structure.grid import ReconstructionGrid

PAGE = pathlib.Path(__file__).with_name("api.md")
METHODS = {
    "CirculantOperator": ["from_spectrum", "from_psf", "inverse", "norm", "items", "detach"],
    "DoublySparseTransform": ["inverse", "approximate", "without_means"],
    "LearnedPrior": ["build_transform", "compute_weights"],
    "NonuniformFourierTransform": ["normal"],
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def markdown(docstring):
    """Turn the sections of a NumPy docstring into lists and code blocks."""
    summary, *sections = re.split(r"\n(\w+)\n-{4,}\n", docstring)
    parts = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            words, prompt, code = body.partition(">>>")
            parts += [words.strip(), f"```pycon\n{prompt}{code.rstrip()}\n```"]
            continue
        items = []
        for head, text in re.findall(r"^(\S.*)\n?((?:    .*\n?)*)", body, re.MULTILINE):
            name, _, kind = head.partition(" : ")
            item = f"- `{name}`" + (f" ({kind})" if kind else "")
            items.append(item + (": " + " ".join(text.split()) if text else ""))
        parts += [f"{title}:", "\n".join(items)]
    return "\n\n".join(filter(None, parts)).replace("``>", "`>")


def entry(name, value, level):
    is_call = callable(value) and not (
        inspect.isclass(value) and issubclass(value, Warning | Result)
    )
    parts = [f"{'#' * level} {name}"]
    if is_call:
        parts.append(f"`{name}{signature(value.__init__ if inspect.isclass(value) else value)}`")
    parts.append(markdown(inspect.getdoc(value)))
    if is_call and inspect.isclass(value):
        own = [
            base for base in value.__mro__ if base.__module__.startswith("odl_circsense.operators")
        ]
        attributes = {
            n: p for base in own for n, p in vars(base).items() if isinstance(p, property)
        }
        if attributes:
            parts += [
                "Attributes:",
                "\n".join(f"- `{n}`: {p.__doc__}" for n, p in attributes.items()),
            ]
    parts += [
        entry(f"{name}.{method}", getattr(value, method), level + 1)
        for method in METHODS.get(name, [])
    ]
    returned = getattr(value, "__annotations__", {}).get("return")
    if inspect.isclass(returned) and issubclass(returned, Result):
        parts.append(markdown(inspect.getdoc(returned)))
    return "\n\n".join(parts)


def page():
    public = {name: getattr(cs, name) for name in cs.__all__ if name != "functionals"}
    titles = {
        "operators": "Operators",
        "learning": "Learning",
        "priors": "Learning",
        **dict.fromkeys(["recovery", "applications", "l1", "noise"], "Recovery"),
    }
    sections = {title: {} for title in [*titles.values(), "Files and results"]}
    for name, value in (public | {"Result": Result}).items():
        sections[titles.get(value.__module__.split(".")[1], "Files and results")][name] = value
    for value in ImageSettings, PriorSettings, NoiseSettings, ReconstructionGrid:
        sections["Recovery"][value.__name__] = value
    for module in cs.functionals, cs.plot:
        prefix = module.__name__.split(".")[1]
        sections[module.__name__] = {
            f"{prefix}.{name}": getattr(module, name) for name in module.__all__
        }
    parts = ["# API reference", "Written from the docstrings by `python docs/write_api.py`."]
    for title, members in sections.items():
        parts += [f"## {title}", *(entry(name, value, 3) for name, value in members.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
