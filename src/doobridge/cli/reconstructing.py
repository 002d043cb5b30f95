"""`ancestors`: from a tree and raw specimens to the ancestors' shapes, with figures and exports."""

import re
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Context, Option

import doobridge as db
from doobridge.cli import drawing, histories, options, outputs
from doobridge.cli.histories import Suffix, say
from doobridge.cli.inputs import open_file
from doobridge.cli.studies import Request, Study
from doobridge.errors import InputError
from doobridge.shapes import Kind
from doobridge.shapes.correspondence import Match
from doobridge.storage.files import Writers
from doobridge.trees import Tree, read_tree
from doobridge.trees.assigning import assign
from doobridge.trees.writing import plain_names, write_ancestors


def ancestors(
    context: Context,
    tree: Annotated[Path, Argument(help="A Newick or Nexus tree with branch lengths.")],
    specimens: histories.Specimens,
    out: options.Folder = Path("ancestors"),
    metadata: options.Metadata = None,
    taxon: histories.Taxon = None,
    which_tree: histories.WhichTree = None,
    layout: options.Layout = None,
    part: options.Part = None,
    kind: options.ShapeKind = None,
    match: options.Matching = Match.AUTO,
    no_align: histories.NoAlign = False,
    process: histories.ProcessName = None,
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    rate: options.Rate = None,
    noise: histories.Noise = None,
    linearised: histories.Linearised = False,
    compare: histories.Compare = False,
    clade: Annotated[
        list[str] | None,
        Option(help="A clade with its own rate: a node's name, or LABEL=TIP,TIP that span it."),
    ] = None,
    rates_by: histories.RatesBy = None,
    n: histories.Draws = 200,
    seed: options.Seed = 0,
    level: histories.Level = 0.9,
    figures: histories.Figures = Suffix.PNG,
    animate: Annotated[
        list[str] | None, Option(help="Animate the way to this tip; by default, the most changed.")
    ] = None,
    flip_y: drawing.FlipY = False,
    magnify: drawing.Magnify = 1.0,
    plane: drawing.Plane = None,
    links: drawing.Links = None,
    scale_bar: drawing.ScaleBar = None,
) -> None:
    began, numbers = time.perf_counter(), {"amplitude": amplitude, "length": length, "rate": rate}
    request = Request(process, numbers, noise, linearised, compare, n, seed, level)
    phylogeny, shapes = (
        read_tree(tree, which_tree),
        open_file(specimens, False, metadata, part, layout),
    )
    found, clades = assign(phylogeny, shapes, taxon), _clades(clade or [], phylogeny)
    animated = [_below_root(phylogeny, name) for name in animate or []]
    say(*phylogeny.notes, *found.notes)
    groups = histories.groups_by(rates_by, shapes, found.members) if rates_by else None
    taxa = {name: own for own, names in found.members.items() for name in names}
    ready = histories.prepared(shapes.subset(taxa), kind, match, no_align)
    view = drawing.view_of(ready.stack().shape[1:], flip_y, magnify, plane, links, scale_bar)
    how: dict[str, Any] = {"kind": ready.kind, "parts": ready.parts, "view": view}

    suffixes = ["npz", "csv", "nwk"] + ["tps"] * (ready.stack().shape[-1] > 1)
    exports, plain = [f"ancestors.{suffix}" for suffix in suffixes], plain_names(phylogeny)
    pictures = f"ancestors.{figures}", f"phylomorphospace.{figures}"
    films = {_film(plain[node], node): node for node in animated}
    names = [*exports, *pictures, *(films or ["descent.gif"]), *histories.common_names(figures)]
    with outputs.opened(context, out, "result", names) as output:
        study = Study.on_tree(phylogeny, found.members, ready, clades=clades, groups=groups)
        history, summary = study.solved(request, output.staging.checkpoints)
        write = partial(write_ancestors, history=history, level=level)
        files: Writers = dict.fromkeys(exports, partial(write, closed=ready.kind is Kind.CLOSED))
        files[pictures[0]] = lambda path: db.plots.phylogeny(history, level=level, **how).savefig(
            path
        )
        files[pictures[1]] = partial(_save_morphospace, history, level)
        for name, node in (films or {"descent.gif": _most_changed(history)}).items():
            files[name] = partial(_save_descent, history, node, how)
        output.staging.write(files)

        summary = {"result": "ancestors"} | summary | found.as_dict()
        summary |= {"tips": len(phylogeny.tips), "nodes": len(phylogeny), "notes": phylogeny.notes}
        summary |= {"clades": clades, "groups": groups} | histories.crossings(history.values, ready)
        summary["seconds"] = round(time.perf_counter() - began, 1)
        labels = {name: {"taxon": plain[phylogeny.node(own)]} for name, own in taxa.items()}
        histories.finish(output, history, ready, labels, summary, figures)
    # Again, as the first time is long off the screen.
    say(found.warning)


def _clades(given: list[str], tree: Tree) -> dict[str, list[str]]:
    clades: dict[str, list[str]] = {}
    for text in given:
        label, _, spanning = text.partition("=")
        is_node = not tree.match([text]).unmatched
        names = [text] if is_node else [name.strip() for name in (spanning or label).split(",")]
        node = _below_root(tree, *names)
        if (label := label.strip() if spanning and not is_node else tree.names[node]) in clades:
            raise InputError(f"--clade {label} is given twice")
        clades[label] = [tree.names[node]]
    return clades


def _below_root(tree: Tree, *names: str) -> int:
    if not (node := tree.node(*names)):
        raise InputError(f"{','.join(names)} means the root: name a part of the tree")
    return node


def _film(name: str, node: int) -> str:
    """A file's name. One that had to be changed gets the node's place, so that it stays unique."""
    safe = re.sub(r"[^\w.-]", "_", name)[:80]
    return f"descent-{safe}{'' if safe == name else f'-{node}'}.gif"


def _most_changed(history: "db.History") -> int:
    means = history.values.mean(axis=0)
    return int(np.argmax(np.sum((means - means[0]) ** 2, axis=(1, 2)) * history.tree.is_tip))


def _save_morphospace(history: "db.History", level: float, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 7.5), dpi=200, layout="constrained")
    bounds = db.plots.phylomorphospace(history, figure.subplots(), level=level).dataLim
    figure.set_figheight(1.6 + 6 * np.clip(bounds.height / (bounds.width or 1), 0.45, 1))
    figure.savefig(path)


def _save_descent(history: "db.History", node: int, how: dict[str, Any], path: Path) -> None:
    db.plots.descent(history, history.tree.names[node], **how).save(path, writer="pillow")
