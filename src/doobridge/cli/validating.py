"""`validate`: how well the models predict what is held out, beside the usual methods."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from doobridge.cli import histories, options, outputs
from doobridge.cli.histories import say
from doobridge.cli.inputs import open_file
from doobridge.cli.studies import Request, Study
from doobridge.errors import InputError
from doobridge.shapes.sample import Sample
from doobridge.shapes.timetable import timetable
from doobridge.trees import read_tree
from doobridge.trees.assigning import assign

if TYPE_CHECKING:
    from doobridge.inference.specimens.scores import HeldOut


def validate(
    context: Context,
    specimens: options.ShapeFile,
    out: options.Folder = Path("validation"),
    tree: Annotated[Path | None, Option(help="Hold out the tips of this tree.")] = None,
    time: Annotated[str | None, Option(help="Hold out the times that this label holds.")] = None,
    metadata: options.Metadata = None,
    taxon: histories.Taxon = None,
    which_tree: histories.WhichTree = None,
    individual: histories.Individual = None,
    process: histories.ProcessName = None,
    part: options.Part = None,
    layout: options.Layout = None,
    kind: options.ShapeKind = None,
    seed: options.Seed = 0,
) -> None:
    if tree and time:
        raise InputError("give --tree or --time, not both")
    if ((taxon or which_tree) and not tree) or (individual and not time):
        raise InputError("--taxon and --which-tree need --tree, and --individual needs --time")
    if process and not (tree or time):
        raise InputError("--process needs --tree or --time")
    file, request = open_file(specimens, False, metadata, part, layout), Request(process, seed=seed)
    summary: dict[str, Any] = {}
    if tree:
        found = assign(phylogeny := read_tree(tree, which_tree), file, taxon)
        say(*phylogeny.notes, *found.notes)
        file, summary = file.subset(set(file) - set(found.left_out)), found.as_dict()
    elif time:
        table = timetable(file, time, individual)
        say(*table.notes)
        file, summary = file.subset(table.times), {"left_out": table.undated}
    with outputs.opened(context, out, "result", ["validation.png", "summary.json"]) as output:
        from doobridge.inference.specimens.held_out import held_out_points, held_out_specimens
        from doobridge.plots.specimens import validation

        pool = histories.prepared(file, kind, "auto", False)
        if tree:
            tests = [_tested(Study.on_tree(phylogeny, found.members, pool), request, summary)]
        elif time:
            tests = [_tested(Study.in_time(table, pool, trend=True), request, summary)]
        else:
            sample = Sample.of(pool.values, kind=pool.kind)
            tests = [held_out_points(sample, seed=seed), held_out_specimens(sample)]
        print(*tests, sep="\n\n", end="\n\n")
        sampler = "exact draws from each fitted law" + ", a flow's linearised" * bool(tree or time)
        outputs.tell_evidence(sampler, {"text": "; ".join(test.summary for test in tests)})
        summary |= {"validation": tests[0].as_dict(), "tests": [test.as_dict() for test in tests]}
        summary |= {"specimens": len(pool.values), "preparation": pool.steps, "seed": seed}
        output.finish(
            {"validation.png": validation(tests).savefig, "summary.json": output.record(summary)}
        )


def _tested(study: Study, request: Request, summary: dict[str, Any]) -> "HeldOut":
    """Of the model that `ancestors` or `series` would choose. The choice goes into `summary`."""
    model, test, about = study.chosen(request)
    if isinstance(test, str):
        raise InputError(f"the model cannot be tested: {test}")
    summary |= about | {"process": type(model.process).__name__}
    return test
