"""Raw files, through the command line with no option but the names."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely

import doobridge as db
from benchmark.table import heading, row
from benchmark.timing import run_command
from doobridge.numerics.geometry import radius

FILES = {
    "Papilio": "papilio_outlines/Papilionidae_landmarks.txt",
    "mosquitoes": "mosquito_outlines/data_outline_mosquito_wings.csv",
    "cells": "cell_outlines/cells.txt",
    "trilobites": "tps_trilobites/data_landmark_trilobite_cephala.tps",
    "bees": "tps_bee_wings/bee_wings.TPS",
    "Modan2 NTS": "modan2_formats/Outline.nts",
    "Modan2 TPS, 2-D": "modan2_formats/digitized_aligned.tps",
    "Modan2 TPS, 3-D": "modan2_formats/Phacops_flat_20230619.tps",
    "Modan2 Morphologika": "modan2_formats/Rovinsky_etal Morphologika.txt",
}


def disguised(curve, points, closed, seed):
    """Moved, turned, rescaled, reversed, begun elsewhere, and unevenly resampled."""
    random = np.random.default_rng(seed)
    dense = db.resample(curve, 40 * points, closed)[::-1]
    dense = np.roll(dense, random.integers(len(dense)) * closed, axis=0)
    even = np.linspace(0, 1, points, endpoint=not closed)
    rows = np.rint((even + 0.05 * np.sin(2 * np.pi * even)) * (len(dense) - 1)).astype(int)
    turn = np.exp(random.normal() + 1j * random.uniform(1, 5))
    return dense[rows] @ [[turn.real, turn.imag], [-turn.imag, turn.real]] + 50 * radius(curve)


def gap_between(one, other):
    """The largest RMS distance, in radii, between the curves on two straight lines of ends."""
    gaps = []
    for t in (0.5, 1):
        curves = [p.start + t * (p.target - p.start) for p in (one, other)]
        join = shapely.linearrings if one.kind == "closed" else shapely.linestrings
        for points, curve in (curves, curves[::-1]):
            gaps.append(
                np.sqrt(np.mean(shapely.distance(shapely.points(points), join(curve)) ** 2))
            )
    return max(gaps) / radius(one.start)


def bridged(*arguments):
    """The summary, the share of paths that never cross, the peak memory and the cost."""
    with tempfile.TemporaryDirectory() as scratch:
        memory, cost = run_command("bridge", *arguments, "--out", scratch)
        summary = json.loads(Path(scratch, "summary.json").read_text())
        values = np.load(Path(scratch, "paths.npz"))["values"]
    is_outline = summary["kind"] == "closed" and values.shape[-1] == 2
    clean = np.mean(~db.crosses_itself(values).any(axis=1)) if is_outline else np.nan
    return summary, clean, memory, cost


def report(name, summary, clean, memory, cost, *first):
    row(
        *(name, *first, f"{summary['training_points'][0]} → {summary['points']}"),
        summary["check"]["verdict"],
        *("" if np.isnan(clean) else f"{clean:.0%}", f"{cost:.0f}", f"{memory:.1f}"),
    )


COLUMNS = "points", "quick check", "paths with no crossing", "yardsticks", "GB"


def files(options):
    heading("A random pair from each file", "file", "`info`, s", "taken as", *COLUMNS)
    random = np.random.default_rng(0)
    for name, file in FILES.items():
        path, began = options.data / file, time.perf_counter()
        subprocess.run([sys.executable, "-m", "doobridge", "info", path], capture_output=True)
        seconds = time.perf_counter() - began
        start, target = random.choice(list(db.read_shapes(path)), 2, replace=False)
        result = bridged(path, "--from", start, "--to", target)
        report(name, *result, f"{seconds:.2f}", result[0]["kind"])


def cells(options):
    heading("Random pairs of cells", "pair", "residual", *COLUMNS)
    for start, target in np.random.default_rng(1).choice(650, (options.repeats, 2), False) + 1:
        result = bridged(options.data / FILES["cells"], "--from", start, "--to", target)
        report(f"{start} → {target}", *result, f"{result[0]['residual_share']:.0%}")


def disguises(options):
    heading("A disguised target: the change of the mean", "file", "median", "worst", "within 3%")
    for name in ("Papilio", "mosquitoes", "Modan2 NTS", "cells"):
        shapes, gaps = list(db.read_shapes(options.data / FILES[name]).values()), []
        for seed in range(100):
            one, other = np.random.default_rng(seed).choice(len(shapes), 2, replace=False)
            start, target = shapes[one], shapes[other]
            hidden = disguised(target, round(1.3 * max(len(target), 300)), True, seed)
            gaps.append(
                gap_between(*(db.prepare(start, x, kind="closed") for x in (target, hidden)))
            )
        row(
            name,
            f"{np.median(gaps):.1%}",
            f"{max(gaps):.1%}",
            f"{np.mean(np.less(gaps, 0.03)):.0%}",
        )
