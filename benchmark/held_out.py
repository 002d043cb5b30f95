"""Models of real specimens: completion of held-out points, and bridges under a learned flow."""

import json
import tempfile
from pathlib import Path

import numpy as np

import doobridge as db
from benchmark.organisms import pose_share
from benchmark.specimens import FILES
from benchmark.table import heading, row
from benchmark.timing import run_command
from doobridge.inference.specimens import held_out
from doobridge.inference.specimens.scores import OURS
from doobridge.plots.steadying import variances
from doobridge.shapes import radius
from doobridge.shapes.alignment import onto_each
from doobridge.shapes.sample import Sample

SETS = {name: file for name, file in FILES.items() if name != "cells"} | {
    "felids": "felid_mandibles/tips.csv",
    "tails": "tyrannus_tails/specimens.csv",
    "rats": "vilmann_rats/series.csv",
}
BRIDGED = ("Papilio", "Modan2 Morphologika", "tails", "Modan2 TPS, 3-D", "felids", "trilobites")
RIVALS = held_out.SPLINE, held_out.REGRESSION


def completion(options):
    columns = "cases", "doobridge", *RIVALS, "beside the better", "95% covers"
    heading("An eighth of the points held out: RMS error in radii", "set", "size", *columns)
    samples, ratios = {}, []
    for name in options.only or SETS:
        samples[name] = sample = Sample.of(db.read_shapes(options.data / SETS[name]))
        cells, ratio = _scored(held_out.held_out_points(sample))
        row(name, " × ".join(map(str, sample.shapes.shape)), *cells)
        ratios.append(ratio)
    row("mean", *[""] * 5, f"{np.mean(ratios):.2f}", "")
    if options.only:
        return

    heading("Given gaps, in every specimen", "gap", *columns)
    points = np.arange(1000)
    wings = [(points >= first) & (points < first + 120) for first in (100, 320)]
    gaps = [gap for gap in wings for _ in range(8)]
    row(
        "Papilio, 101-220 and 321-440",
        *_scored(held_out.held_out_points(samples["Papilio"], gaps))[0],
    )
    skulls = samples["Modan2 Morphologika"]
    gaps = [gap for gap in held_out.patches(skulls, 4, 50 / 381) for _ in range(8)]
    row("skulls, four patches of 50", *_scored(held_out.held_out_points(skulls, gaps))[0])


def _scored(test):
    ours, *rivals = (test.scores[name].error for name in (OURS, *RIVALS))
    errors, ratio = (f"{error:.4f}" for error in (ours, *rivals)), ours / min(rivals)
    return (test.cases, *errors, f"{ratio:.2f}", f"{test.scores[OURS].coverage():.1%}"), ratio


def learned(options):
    """A random pair of each set, from the raw file with no option but the names."""
    heading(
        "Bridges under the default flow",
        *("set", "flow", "log density gained", "asymmetry: sample", "bridges", "pose and size"),
        *("calibration", "held-out specimens covered", "those between the ends", "maps of 5 seeds"),
    )
    for name in options.only or BRIDGED:
        shapes = db.read_shapes(path := options.data / SETS[name])
        start, target = np.random.default_rng(0).choice(list(shapes), 2, replace=False)
        with tempfile.TemporaryDirectory() as scratch:
            run_command("bridge", path, "--from", start, "--to", target, "--out", scratch)
            summary = json.loads(Path(scratch, "summary.json").read_text())
            values = np.load(Path(scratch, "paths.npz"))["values"]
            model = db.load(Path(scratch, "model.bridge"))
        sample, middles, shares = Sample.of(shapes), values[:, 50], ["", ""]
        if (mirror := sample.mirror) is not None:
            standard = onto_each(middles.mean(axis=0), sample.mean)(middles)
            shares = [f"{mirror.asymmetry(x):.2%}" for x in (sample.shapes, standard)]
        seeds = [model.sample(values[0, -1], 64, seed, [0.5]).values[:, 0] for seed in range(5)]
        maps = np.sqrt([variances(states) for states in seeds])
        maps /= maps.max(axis=1, keepdims=True)
        between = summary["validation"]
        row(
            *(
                name,
                summary["process"],
                f"{summary['flow'].get('log_score_gain', np.nan):+.0f}",
                *shares,
            ),
            *(f"{pose_share(middles):.1%}", model.check().verdict),
            f"{held_out.held_out_specimens(sample).scores[OURS].coverage():.0%}",
            f"{between['coverage']:.0%} of {between['cases']}" if between["tested"] else "none",
            f"differ by {np.sqrt(maps.var(axis=0, ddof=1).mean()):.0%} of the scale",
        )


def growth(options):
    heading(
        "--keep-size, from a rat at 7 days to one at 150 days at three times its size",
        "midpoints' distance in shape from the adult, over the young one's",
    )
    rats = db.read_shapes(options.data / SETS["rats"])
    young, adult = (next(iter(rats.select(f"day={day}").values())) for day in (7, 150))
    with tempfile.TemporaryDirectory() as scratch:
        pair = {"young": young, "adult": adult * 3 * radius(young) / radius(adult)}
        db.write_shapes(file := Path(scratch, "rat.csv"), pair)
        run_command(
            "bridge", file, "--from", "young", "--to", "adult", "--keep-size", "--out", scratch
        )
        states = np.concatenate([young[None], np.load(Path(scratch, "paths.npz"))["values"][:, 50]])
    distances = np.linalg.norm(onto_each(states, adult)(states) - adult, axis=(1, 2))
    row(f"{distances[1:].mean() / distances[0]:.2f}")
