"""`validate`: how well the models predict what is held out, beside the usual methods."""

from pathlib import Path
from typing import Any

from typer import Context

from doobridge.cli import options, outputs
from doobridge.cli.inputs import open_file
from doobridge.shapes.pooling import pooled
from doobridge.shapes.sample import Sample


def validate(
    context: Context,
    specimens: options.ShapeFile,
    out: options.Folder = Path("validation"),
    metadata: options.Metadata = None,
    part: options.Part = None,
    layout: options.Layout = None,
    kind: options.ShapeKind = None,
    seed: options.Seed = 0,
) -> None:
    file = open_file(specimens, False, metadata, part, layout)
    with outputs.opened(context, out, "result", ["validation.png", "summary.json"]) as output:
        from doobridge.inference.specimens.held_out import held_out_points, held_out_specimens
        from doobridge.plots.specimens import validation

        pool = pooled(file, kind=kind)
        outputs.tell(*(step["text"] for step in pool.steps))
        sample = Sample.of(pool.values, kind=pool.kind)
        tests = [held_out_points(sample, seed=seed), held_out_specimens(sample)]
        print(*tests, sep="\n\n", end="\n\n")
        tested = tests[0].as_dict()
        outputs.tell_evidence(
            "exact draws from each fitted law", {"text": "; ".join(t.summary for t in tests)}
        )
        summary: dict[str, Any] = {
            "validation": tested,
            "tests": [test.as_dict() for test in tests],
        }
        summary |= {"specimens": len(sample), "preparation": pool.steps, "seed": seed}
        output.finish(
            {"validation.png": validation(tests).savefig, "summary.json": output.record(summary)}
        )
