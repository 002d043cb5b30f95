"""Specimens on a tree or in time: the choice of a process, its fit, its test and its rivals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np

import doobridge as db
from doobridge.cli.histories import say
from doobridge.cli.outputs import tell_evidence, untested
from doobridge.cli.problems import ProcessOptions
from doobridge.errors import DoobridgeError, InputError
from doobridge.shapes import radius
from doobridge.shapes.names import listed
from doobridge.shapes.pooling import Pooled
from doobridge.shapes.timetable import Timetable
from doobridge.storage.files import make_folder
from doobridge.trees import Tree
from doobridge.validation import arguments

if TYPE_CHECKING:
    from doobridge.inference.specimens.scores import HeldOut
    from doobridge.model.histories.result import Result

# Each process that can be tested and compared: its title, and its parameters.
_PROCESSES = {
    "brownian": ("Brownian motion", ("amplitude",)),
    "ou": ("Ornstein-Uhlenbeck", ("amplitude", "rate")),
    "kunita": ("Kunita flow", ("amplitude", "length")),
    "learned": ("learned flow", ("amplitude",)),
}
# Specimens that differ by less than this share of their size differ by rounding alone.
_SAME = 1e-9


@final
@dataclass(frozen=True)
class Request:
    """The options about the model. Numbers that are given stay fixed; the rest are inferred."""

    process: str | None = None
    numbers: dict[str, float | None] = field(default_factory=dict)
    noise: float | None = None
    linearised: bool = False
    compare: bool = False
    n: int = 2
    seed: int = 0
    level: float = 0.9

    def __post_init__(self) -> None:
        self.options("kunita")
        arguments.share("--level", self.level)
        arguments.finite("--noise", self.noise or 0)

    def options(self, default: str) -> ProcessOptions:
        return ProcessOptions.of(self.process or default, **self.numbers)


@final
@dataclass(frozen=True)
class Candidate:
    """A process at first guesses, and what is inferred. `name` is that of `--process`."""

    name: str
    process: "db.Process"
    infer: tuple[str, ...]
    noise: float

    @property
    def is_flow(self) -> bool:
        return self.name in ("kunita", "learned")


@final
@dataclass(frozen=True)
class Study:
    """`verb` is `reconstruct` or `smooth` with its data, and `test` its held-out test with them.

    `design` has the verb's keywords that describe the data, and `extras` those that add to the
    process, such as rates or a trend. It `has_replicates` if several specimens share a node.
    """

    ready: Pooled
    duration: float
    has_replicates: bool
    verb: Callable[..., Any]
    test: Callable[..., "HeldOut"]
    design: dict[str, Any]
    extras: dict[str, Any]

    @classmethod
    def on_tree(
        cls, tree: Tree, members: dict[str, list[str]], ready: Pooled, **extras: Any
    ) -> "Study":
        from doobridge.model.histories.held_out import held_out_tips

        data: dict[str, Any] = {
            "tree": tree,
            "tips": {tip: ready.stack(own) for tip, own in members.items()},
        }
        verbs = partial(db.reconstruct, **data), partial(held_out_tips, **data)
        has_replicates = max(map(len, members.values())) > 1
        return cls(ready, float(tree.depths.max()), has_replicates, *verbs, _design(ready), extras)

    @classmethod
    def in_time(cls, table: Timetable, ready: Pooled, **extras: Any) -> "Study":
        from doobridge.model.histories.held_out import held_out_times

        times = np.array(list(table.times.values()))
        data: dict[str, Any] = {"times": times, "values": ready.stack(table.times)}
        verbs = partial(db.smooth, **data), partial(held_out_times, **data)
        whose = table.individuals and list(table.individuals.values())
        # Without individuals, specimens of one time show how much they vary.
        has_replicates = not whose and len(np.unique(times)) < len(times)
        return cls(
            ready,
            float(np.ptp(times)),
            has_replicates,
            *verbs,
            _design(ready) | {"individuals": whose},
            extras,
        )

    def solved(
        self, request: Request, checkpoints: Path, **more: Any
    ) -> tuple[Any, dict[str, Any]]:
        """The result, and its part of the summary. `more` are keywords for this one fit."""
        model, test, summary = self.chosen(request)
        more |= {"n": request.n, "checkpoint": make_folder(checkpoints) / "chains"}
        # That Gaussian law is the model which was learned and tested. Its fields were fitted at the
        # mean shape alone, and as a flow they would also act where no specimen informs them.
        if model.name == "learned" and request.process is None:
            more["linearised"] = True
            say("Its covariance at the mean shape is used throughout, as it was learned and tested")
        result = self.fit(model, request, **more)
        summary |= _report(result, request)
        summary["validation"] = untested(test) if isinstance(test, str) else test.as_dict()
        tell_evidence(str(result.diagnostics), summary["validation"])
        if request.compare:
            summary["comparison"] = _compared(self._rivals(model, result, request))
        return result, summary

    def chosen(self, request: Request) -> tuple[Candidate, "HeldOut | str", dict[str, Any]]:
        """A model, its test or why it has none, and an account of the choice.

        By default it is a flow for shapes, learned from them where that predicts them better.
        """
        from doobridge.model.specimens.learning import choose_flow

        options, ready = request.options("brownian" if self._is_function else "kunita"), self.ready
        flow, about = None, dict[str, Any]()
        if options.name == "learned":
            if not ready.aligned:
                raise InputError("--process learned has no pose or size: it needs aligned shapes")
            flow = db.learn_flow(ready.values)
        elif request.process is None and ready.aligned and "length" not in options.given:
            choice = choose_flow(ready.values, ready.kind)
            flow, about = choice.process, {"flow": choice.as_dict()}
            say(choice.text)
        model = self._candidate(options, request.noise, flow)
        test = self._tested(model, request)
        # A flow that predicts specimens well, whose relatives it has seen, may yet miss new taxa.
        if about and flow is not None and not (isinstance(test, str) or test.covers):
            plain = self._candidate(options, request.noise)
            if not isinstance(other := self._tested(plain, request), str) and other.covers:
                text = f"The learned flow is not used, as its {test.summary}"
                model, test, about["flow"] = (
                    plain,
                    other,
                    about["flow"] | {"learned": False, "text": text},
                )
                say(text)
        title = _PROCESSES[model.name][0] if model.name in _PROCESSES else model.name
        say(f"Process: {title}, inferring {listed(model.infer) or 'nothing'}")
        return model, test, about

    def fit(self, model: Candidate, request: Request, **more: Any) -> Any:
        how = {"infer": model.infer, "noise": model.noise, "seed": request.seed, "progress": True}
        how["linearised"] = request.linearised and model.is_flow
        return self.verb(model.process, **self.design | self.extras | how | more)

    def _tested(self, model: Candidate, request: Request) -> "HeldOut | str":
        """Beside Brownian motion of each coordinate, with one rate and no trend."""
        from doobridge.inference.specimens.scores import OURS
        from doobridge.model.histories.held_out import Fitted

        if model.name not in _PROCESSES:
            return "each fold of this process would be a run of its own"
        quick = {"n": 2, "chains": False, "progress": False}
        design = self.design | {"seed": request.seed}
        # What the test cannot do, as with two tips, is no reason to give no result.
        try:
            ours = self.fit(model, request, linearised=model.is_flow, **quick)
            plain = self._candidate(ProcessOptions.of("brownian"), None, is_plain=True)
            rival = self.verb(plain.process, infer=plain.infer, noise=plain.noise, **design | quick)
            how = design | self.extras | {"linearised": model.is_flow}
            learn = db.learn_flow if model.name == "learned" else None
            models = {OURS: Fitted(ours.process, ours.best, how, learn)}
            models["Brownian motion"] = Fitted(rival.process, rival.best, design)
            return self.test(models, progress=True)
        except DoobridgeError as error:
            return str(error)

    @property
    def _is_function(self) -> bool:
        return next(iter(self.ready.values.values())).shape[-1] == 1

    def _rivals(self, own: Candidate, result: "Result", request: Request) -> list[dict[str, Any]]:
        """Not a learned flow: it has seen the data, so its likelihood would flatter it."""
        from doobridge.inference.histories.poses import freedoms

        rows = []
        for name in ["brownian", "ou"] + ["kunita"] * (not self._is_function):
            model, fitted = self._candidate(ProcessOptions.of(name), request.noise), result
            if (model.name, model.infer) != (own.name, own.infer):
                needs_chains = model.is_flow and not (
                    request.linearised or self.extras.get("trend")
                )
                fitted = self.fit(model, request, n=2, chains=needs_chains)
            # The optimum of aligned shapes is their mean, so each of its free values is fitted.
            points, d = fitted.specimens.shape[1:]
            optimum = points * d - freedoms(d) if name == "ou" and self.ready.aligned else 0
            rows.append(_scored(name, fitted, len(fitted.parameters) + optimum))
        return rows

    def _candidate(
        self, options: ProcessOptions, noise: float | None, flow: Any = None, is_plain: bool = False
    ) -> Candidate:
        """With first guesses at the scales of the data. If `is_plain`, values vary on their own."""
        stack, name = self.ready.stack(), options.name if flow is None else "learned"
        mean, spread = np.nanmean(stack, axis=0), float(np.sqrt(np.nanvar(stack, axis=0).mean()))
        if spread <= _SAME * np.abs(mean).max():
            raise InputError("the specimens all have the same shape, so nothing can be inferred")
        guesses = {"amplitude": spread / math.sqrt(self.duration), "rate": 1 / self.duration}
        guesses |= {"length": radius(mean) / 2, "mean": float(mean.mean())}
        names: tuple[str, ...] = _PROCESSES[name][1] if name in _PROCESSES else ()
        if self._is_function and name == "kunita":
            raise InputError("a flow moves shapes, and these are functions: use brownian or ou")
        if self._is_function and names and not is_plain:
            # Neighbouring values of a function vary together.
            names, guesses["length"] = (*names, "length"), 0.1
        if name == "ou" and not self.ready.aligned:
            names = (*names, "mean")
        if flow is None:
            process = options.make(**{own: guesses[own] for own in names})
        else:
            process = flow.with_amplitude((guesses | options.given)["amplitude"])
        # A user's own process has no options, so its numbers are all first guesses.
        names = names or tuple(key for key, own in vars(process).items() if isinstance(own, float))
        infer = [own for own in names if own not in options.given] + ["noise"] * (noise is None)
        # Under white noise, a specimen's own variation would be the same thing as its noise.
        if noise is None and self.has_replicates and (name == "learned" or "length" in names):
            infer.append("variation")
        return Candidate(name, process, tuple(infer), spread / 4 if noise is None else noise)


def _design(ready: Pooled) -> dict[str, Any]:
    return {"domain": getattr(db, ready.kind.domain.title())(), "aligned": ready.aligned}


def _report(result: "Result", request: Request) -> dict[str, Any]:
    tail, parameters = (1 - request.level) / 2, {}
    for name, draws in result.parameters.items():
        low, median, high = np.quantile(draws, [tail, 0.5, 1 - tail]).tolist()
        parameters[name] = {"median": median, "low": low, "high": high}
        say(f"  {name}: {median:.3g} ({request.level:.0%} interval {low:.3g} to {high:.3g})")
    summary: dict[str, Any] = {
        "process": type(result.process).__name__,
        "best": dict(result.best),
    }
    summary |= {"inferred": list(parameters), "parameters": parameters}
    summary |= {"n": request.n, "seed": request.seed, "level": request.level}
    return summary | {"diagnostics": result.diagnostics.as_dict()}


def _scored(name: str, result: "Result", count: int) -> dict[str, Any]:
    found = result.log_likelihood
    return {
        "process": name,
        "log_likelihood": found.value,
        "standard_error": found.standard_error,
        "parameters": count,
        "aic": 2 * count - 2 * found.value,
        "diagnostics": result.diagnostics.as_dict(),
    }


def _compared(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = sorted(rows, key=lambda row: row["aic"])
    say(f"{'':20}{'log likelihood':>16}{'error':>8}{'parameters':>12}{'ΔAIC':>10}")
    for row in rows:
        row["delta_aic"] = row["aic"] - rows[0]["aic"]
        say(
            f"{_PROCESSES[row['process']][0]:20}{row['log_likelihood']:16.1f}{row['standard_error']:8.1f}"
            f"{row['parameters']:12}{row['delta_aic']:10.1f}"
        )
    return rows
