"""Real trees and series, through the command line with no option but the files and the label."""

import json
import tempfile
from pathlib import Path

import numpy as np

import doobridge as db
from benchmark.table import heading, row
from benchmark.timing import run_command

RUNS = {
    "felids": ("ancestors", "felid_mandibles", "tree.nwk", "tips.csv"),
    "tails": ("ancestors", "tyrannus_tails", "tree.nwk", "specimens.csv"),
    "Papilio": (
        *("ancestors", "papilio_outlines", "papilionidae_tree.txt", "Papilionidae_landmarks.txt"),
        *("--metadata", "Papilonidae_metadata.txt"),
    ),
    "rats": ("series", "vilmann_rats", "series.csv", "--time=day"),
}


def real_histories(options):
    heading(
        "Real trees and series; errors are in radii, and Brownian motion's figures in brackets",
        *("data", "process", "R-hat", "ESS", "outlines that cross", "held out"),
        *("95% covers", "RMS error", "yardsticks", "GB"),
    )
    for name in options.only or RUNS:
        command, folder, *words = RUNS[name]
        words = [word if word[0] == "-" else options.data / folder / word for word in words]
        with tempfile.TemporaryDirectory() as out:
            memory, cost = run_command(command, *words, "--out", out)
            summary = json.loads(Path(out, "summary.json").read_text())
            values = np.load(Path(out, f"{command}.npz"))["values"]
        crossing = f"{db.crosses_itself(values).mean():.1%}" if summary["kind"] == "closed" else ""
        chains, test = summary["diagnostics"], summary["validation"]
        ours, theirs = (test["methods"][method] for method in ("doobridge", "Brownian motion"))
        row(
            *(name, summary["process"], f"{chains['r_hat']:.2f}", f"{chains['ess']:.0f}", crossing),
            test["cases"],
            f"{ours['coverage']:.1%} ({theirs['coverage']:.1%})",
            f"{ours['error']:.4f} ({theirs['error']:.4f})",
            *(f"{cost:.0f}", f"{memory:.1f}"),
        )
