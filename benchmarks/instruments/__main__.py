"""The lead in dB of the default calls over the best tuned peer, on two suites of instruments."""

import argparse
import json
import pathlib
import warnings
import zlib

import numpy as np

from ..common import Table
from . import flaws, wide_range
from .peers import score_best_peer
from .scenes import SceneSource

SUITES = {"flaws": (flaws.FAMILIES, range(3)), "wide_range": (wide_range.FAMILIES, range(6))}


def measure_lead(draw_case, family, seed, options):
    """Return the lead in the mean over channels, and whether the call warned."""
    rng = np.random.default_rng([seed, zlib.crc32(family.encode())])
    problems, solve = draw_case(SceneSource(options.data, rng), seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        image = solve().x.asarray()
    channels = np.moveaxis(image, -1, 0) if len(problems) > 1 else [image]
    score = np.mean([p.score_image(x) for p, x in zip(problems, channels, strict=True)])
    cache_path, name = options.out / "peer_scores.json", f"{family} {seed}"
    peer_scores = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    if name not in peer_scores:
        peer_scores[name] = np.mean([score_best_peer(problem) for problem in problems])
        cache_path.write_text(json.dumps(peer_scores, indent=1))
    return score - peer_scores[name], bool(caught)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path, help="the directory of docs/benchmarks.md")
    parser.add_argument("--only", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--family", default="", help="a part of the names of the families to run")
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--quick", action="store_true", help="only the first seed")
    parser.add_argument("--out", type=pathlib.Path, default="results", help="caches peers' scores")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for suite in options.only:
        (families, seeds), all_leads = SUITES[suite], []
        seeds = (options.seeds or seeds)[: 1 if options.quick else None]
        table = Table(f"{suite}: lead in dB", "family", "median", "worst", "warnings")
        for family in (name for name in families if options.family in name):
            results = [measure_lead(families[family], family, seed, options) for seed in seeds]
            leads, warning_flags = zip(*results, strict=True)
            table.row(family, np.median(leads), min(leads), sum(warning_flags))
            all_leads += leads
        if all_leads:
            table.row(f"all {len(all_leads)} problems", np.median(all_leads), min(all_leads), "")


if __name__ == "__main__":
    main()
