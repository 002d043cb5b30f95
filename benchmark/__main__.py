import argparse
import subprocess
import sys
from pathlib import Path

import jax

from benchmark.butterflies import butterflies
from benchmark.checks import false_alarms
from benchmark.drift import brownian, fields, geometric
from benchmark.far import far
from benchmark.forward import forward
from benchmark.held_out import completion, growth, learned
from benchmark.histories import (
    ancestors,
    flow_calibration,
    flow_speed,
    geometric_tree,
    many_tips,
    series,
)
from benchmark.kunita import kunita
from benchmark.likelihood import likelihood, noisy_likelihood
from benchmark.observations import observations
from benchmark.parameters import aligned, parameters, species
from benchmark.peers import peers
from benchmark.populations import populations
from benchmark.real_histories import real_histories
from benchmark.scale import bridges, longer, many, points, readers
from benchmark.spdes import allen_cahn, heat, transition
from benchmark.specimens import cells, disguises, files
from benchmark.speed import speed
from benchmark.surfaces import meshes, surfaces
from benchmark.textbook.report import textbook
from benchmark.timing import yardstick
from benchmark.user_spdes import user_spdes

PARTS = {
    part.__name__: part
    for part in (
        speed,
        peers,
        bridges,
        points,
        many,
        readers,
        longer,
        geometric,
        fields,
        brownian,
        kunita,
        false_alarms,
        butterflies,
        far,
        forward,
        textbook,
        observations,
        likelihood,
        noisy_likelihood,
        parameters,
        species,
        aligned,
        completion,
        learned,
        growth,
        ancestors,
        many_tips,
        geometric_tree,
        series,
        flow_calibration,
        flow_speed,
        real_histories,
        heat,
        allen_cahn,
        transition,
        user_spdes,
        surfaces,
        meshes,
        populations,
        files,
        cells,
        disguises,
    )
}

NEED_DATA = (
    "butterflies",
    "species",
    "files",
    "cells",
    "disguises",
    "meshes",
    "completion",
    "learned",
    "growth",
    "real_histories",
)

parser = argparse.ArgumentParser("python -m benchmark", description="Accuracy and time.")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
parser.add_argument("--data", type=Path, help="the folder of real outlines; see docs/benchmark.md")
parser.add_argument("--figure", type=Path, help="where `transition` draws its figure")
parser.add_argument("--repeats", type=int, default=20, help="simulations, and pairs of cells")
parser.add_argument("--domains", nargs="*", help="for `speed`; all by default")
parser.add_argument("--only", nargs="+", help="the problems to run, where a part names them")
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"no part called {unknown.pop()}")

if len(options.parts) == 1 and options.parts[0] in NEED_DATA and options.data is None:
    print(f"\n{options.parts[0]} needs --data.")
elif len(options.parts) == 1:
    PARTS[options.parts[0]](options)
    device = jax.devices()[0].device_kind
    print(f"\nJAX {jax.__version__} on {device}; a yardstick is {yardstick():.3f} s")
else:
    # A process for each part, so that none is charged with the memory of those before.
    flags = [f"--repeats={options.repeats}", *([f"--data={options.data}"] if options.data else [])]
    flags += [
        "--seeds",
        *map(str, options.seeds),
        *(["--only", *options.only] if options.only else []),
    ]
    for name in options.parts or PARTS:
        subprocess.run([sys.executable, "-m", "benchmark", name, *flags], check=True)
