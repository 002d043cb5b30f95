"""The main job on real outlines, through the command line."""

import json
import tempfile
from pathlib import Path

import numpy as np

import doobridge as db
from benchmark.table import heading, row
from benchmark.timing import run_command


def papilio(data):
    """The aligned outlines `(40, 1000, 2)` and their species."""
    folder = data / "papilio_outlines"
    shapes = db.read_shapes(
        folder / "Papilionidae_aligned.txt", folder / "Papilonidae_metadata.txt"
    )
    species = [labels["species"] for labels in shapes.labels.values()]
    return np.array(list(shapes.values())), np.array(species)


def butterflies(options):
    heading(
        "doobridge bridge --n 64 --no-align",
        *(
            "pair",
            "points",
            "residual",
            "paths with no crossing",
            "GB",
            "yardsticks",
            "another pair",
        ),
        "sample, second run",
    )
    outlines, species = papilio(options.data)
    paper = options.data / "paper_butterfly_pair"
    # Each with the other pair of the second run.
    chosen = {(0, 1): [10, 30], (4, 26): [17, 9]}
    pairs = {
        f"{species[i]} → {species[j]}": outlines[[i, j, *more]] for (i, j), more in chosen.items()
    }
    own = [np.load(paper / f"{name}_pts.npy") for name in ("tom", "honrathi")]
    pairs["the paper's"] = [*own, *own[::-1]]
    for name, shapes in pairs.items():
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, f"{k}.npy") for k in range(4)]
            for file, shape in zip(files, shapes, strict=True):
                np.save(file, shape)
            flags, cache = ("--n", 64, "--no-align", "--out"), str(Path(scratch, "cache"))
            memory, cost = run_command("bridge", *files[:2], *flags, scratch, cache=cache)
            _, again = run_command(
                "bridge", *files[2:], *flags, Path(scratch, "other"), cache=cache
            )
            saved = Path(scratch, "model.bridge"), files[1], "--out", Path(scratch, "more")
            sampling = [run_command("sample", *saved, "--n", 32, cache=cache)[1] for _ in range(2)]
            summary = json.loads(Path(scratch, "summary.json").read_text())
            crossed = db.crosses_itself(np.load(Path(scratch, "paths.npz"))["values"]).any(axis=1)
        row(
            name,
            f"{summary['training_points'][0]} → {summary['points']}",
            f"{summary['residual_share']:.1%}",
            *(f"{np.mean(~crossed):.0%}", f"{memory:.1f}", f"{cost:.0f}", f"{again:.0f}"),
            f"{sampling[1]:.0f}",
        )
