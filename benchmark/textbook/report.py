"""The part `textbook`: a row for each problem, with the worst of each measure over the seeds."""

import numpy as np

from benchmark.table import heading, row
from benchmark.textbook.measures import LIMITS, measure, misses
from benchmark.textbook.problems import PROBLEMS
from benchmark.timing import Measured


def textbook(options):
    if unknown := set(options.only or ()) - set(PROBLEMS):
        raise SystemExit(f"no problem called {unknown.pop()}; there are {', '.join(PROBLEMS)}")
    title = f"Textbook problems, worst of seeds {', '.join(map(str, options.seeds))}"
    heading(title, "problem", *LIMITS, "misses", "diagnostics")
    row("*limit*", *LIMITS.values(), "", "")
    for name in options.only or PROBLEMS:
        row(name, *_cells(PROBLEMS[name], options.seeds))


def _cells(problem, seeds):
    worst = {}
    for seed in seeds:
        # Only the first is timed with its compilation, and so is the slowest.
        cost = Measured(cold=seed == seeds[0])
        try:
            errors, diagnostics = measure(problem, seed, timer=cost)
        except Exception as error:
            cause = _line(f"seed {seed}: {type(error).__name__}: {error}")[:400]
            return *[""] * len(LIMITS), "**error**", cause
        for name, value in (errors | {"yardsticks": round(cost.yardsticks)}).items():
            worst[name] = np.maximum(worst.get(name, 0), value)
    cells = (_number(worst[name]) if name in worst else "" for name in LIMITS)
    return *cells, ", ".join(f"**{name}**" for name in misses(worst)), _line(diagnostics)


def _number(value):
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _line(text):
    return " ".join(str(text).replace("|", "/").split())
