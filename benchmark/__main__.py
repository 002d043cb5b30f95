import argparse
from pathlib import Path

import jax

from benchmark.butterflies import butterflies
from benchmark.drift import brownian, fields, geometric
from benchmark.far import far
from benchmark.kunita import kunita
from benchmark.likelihood import likelihood
from benchmark.observations import observations
from benchmark.parameters import parameters, species
from benchmark.timing import yardstick

PARTS = {
    part.__name__: part
    for part in (
        geometric,
        fields,
        brownian,
        kunita,
        butterflies,
        far,
        observations,
        likelihood,
        parameters,
        species,
    )
}

parser = argparse.ArgumentParser("python -m benchmark", description="Accuracy and time.")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
parser.add_argument("--data", type=Path, help="the folder of real outlines; see docs/benchmark.md")
parser.add_argument("--repeats", type=int, default=20, help="simulations for the coverage")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"no part called {unknown.pop()}")

print(
    f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; a yardstick is {yardstick():.3f} s"
)
for name in options.parts or PARTS:
    PARTS[name](options)
