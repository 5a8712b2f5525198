"""What all benchmarks share: their command line, the data, timing and tables."""

import argparse
import pathlib
import time

import matplotlib
import numpy as np
from PIL import Image

matplotlib.use("Agg")


def command_line(description, parts=(), *, data=True, trials=None):
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=pathlib.Path, help="the folder of docs/benchmarks.md")
    if parts:
        parser.add_argument(
            "--only", nargs="+", choices=parts, default=parts, metavar="|".join(parts)
        )
        parser.add_argument("--every", type=int, default=1, help="take every n-th test image")
    if trials:
        parser.add_argument("--trials", type=int, help=f"default {trials}, or 2 with --quick")
    parser.add_argument("--quick", action="store_true", help="a small version of the run")
    parser.add_argument("--out", type=pathlib.Path, default="results", help="a folder for pictures")
    options = parser.parse_args()
    if trials:
        options.trials = options.trials or (2 if options.quick else trials)
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def run_parts(description, *functions):
    parts = {function.__name__: function for function in functions}
    options = command_line(description, list(parts))
    for name in options.only:
        parts[name](options)


def grey(path):
    return np.asarray(Image.open(path).convert("L")) / 255


def greys(folder):
    return [grey(path) for path in sorted(folder.iterdir())]


def tiles(image, side):
    rows, columns = (n // side for n in image.shape)
    blocks = image[: rows * side, : columns * side].reshape(rows, side, columns, side)
    return blocks.swapaxes(1, 2).reshape(-1, side, side)


def timed(function, repeats=1):
    """Return the least time of some calls, and the last result."""
    best = np.inf
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - started)
    return best, result


def best_of(solve, score, start, factor):
    """Step a setting up or down by a factor until the best is bracketed; return image and time."""
    runs = {}

    def attempt(step):
        if step not in runs:
            seconds, image = timed(lambda: solve(start * factor**step))
            runs[step] = score(image), image, seconds
        return runs[step][0]

    step = 0
    for direction in 1, -1:
        while attempt(step + direction) > attempt(step) + 0.005:
            step += direction
    return runs[step][1:]


def time_to_reach(run, reached):
    """Return the time until ``reached(iterate)`` in ``run(callback)``, less that of the tests."""
    clock = {"spent": 0.0, "since": time.perf_counter()}

    def callback(iterate):
        clock["spent"] += time.perf_counter() - clock["since"]
        if reached(iterate):
            raise StopIteration
        clock["since"] = time.perf_counter()

    try:
        run(callback)
    except StopIteration:
        return clock["spent"]
    return np.inf


def duration(seconds):
    if seconds == np.inf:
        return "never"
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * factor:.3g} {unit}"


class Table:
    """A Markdown table that is printed row by row."""

    def __init__(self, title, *columns):
        print(f"\n{title}\n")
        self.row(*columns)
        print("|" + "---|" * len(columns))

    def row(self, *cells):
        texts = [
            f"{cell:.2f}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells
        ]
        print("| " + " | ".join(texts) + " |", flush=True)


def save_images(path, images, **options):
    """Save titled grey images side by side, on one scale."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        1, len(images), figsize=(4.5 * len(images), 4.8), layout="constrained"
    )
    for axis, (title, image) in zip(axes, images.items(), strict=True):
        axis.imshow(image, cmap="gray", **options)
        axis.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)
    plt.close(figure)
