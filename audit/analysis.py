"""Files to Analysis: parse, scan, carry shapes, apply the rules."""

from __future__ import annotations

import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from itertools import chain, islice
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar, cast

import parsers
from audit import causes, runs_on, views
from audit.cores import Progress
from audit.findings import SEVERITIES, finding
from audit.flow import trace
from audit.needs import need_entries
from audit.parts import as_part
from audit.places import Places
from audit.report import Analysis, Finding
from audit.rules import graph as graph_rules
from audit.rules import weights as weight_rules
from audit.rules.catalogue import RULES
from audit.scan import scan
from audit.serialised import SerialisedAnalysis, checked, storable
from audit.shapes import carry, carry_rewritten
from audit.unlisted import split
from audit.version import ANALYSER
from parsers.discovery import choose_models, internal_failure
from parsers.formats import FORMATS, METADATA_LIMITS
from parsers.model import InputShapes, Model
from parsers.phrases import clipped
from parsers.problems import Problem, RuleId
from parsers.runtimes import RUNTIMES
from parsers.upload import Upload

_NONE: Mapping[str, Any] = MappingProxyType({})
_Form = TypeVar("_Form")
_PROBLEM_FIELDS = [field.name for field in fields(Problem) if field.name != "members"]


def _finding(problem: Problem, entry: str | None, places: Places) -> Finding:
    values = {name: getattr(problem, name) for name in _PROBLEM_FIELDS}
    values |= {"file": problem.file or entry, "graph": places.of_problem(problem)}
    return cast(Finding, storable(finding(**values)))


def _analyse(
    model: Model,
    input_shapes: InputShapes,
    hashes: Mapping[str, str],
    graphs: bool,
    progress: Progress | None,
) -> Analysis:
    diagnosis = causes.diagnose(model)
    scanned = scan(model, hashes, diagnosis.garbled, progress)
    flows = [trace(graph) for graph in (model.graph, *model.functions) if graph]
    shapes = carry(model, flows, input_shapes)
    places = Places(model)
    # A weight that the parser found at odds with its own layer cannot fit the layer's input either.
    faulty = {(places.of_problem(p), p.node) for p in model.problems if p.rule == RuleId.SHAPE_MISMATCH}
    found = chain(
        diagnosis.problems,
        scanned.problems,
        graph_rules.check(model, flows),
        (
            problem
            for problem in shapes.problems.values()
            if problem.node is None or (places.of_problem(problem), problem.node) not in faulty
        ),
    )
    problems = weight_rules.check(model, scanned, found)
    entry = model.files[0].path if model.files else None
    findings, unlisted = split(
        (_finding(problem, entry, places), (_finding(member, entry, places) for member in problem.members))
        for problem in sorted(problems, key=lambda p: SEVERITIES.index(p.severity or RULES[p.rule].severity))
    )
    tensors = [views.tensor_entry(t, figures, places.of_tensor(t)) for t, figures in scanned.figures.items()]
    entries, length = FORMATS[model.format].metadata_limits if model.format in FORMATS else METADATA_LIMITS
    analysis = Analysis(
        entry=entry,
        format=model.format,
        format_version=model.format_version,
        producer=model.producer,
        metadata={clipped(k, length): clipped(v, length) for k, v in islice(model.metadata.items(), entries)},
        architecture=views.architecture_entry(model),
        settings={path: dict(values) for path, values in model.settings.items()},
        chat_templates=views.template_digests(model),
        files=scanned.files,
        summary=views.summarise(model, shapes, tensors),
        tensors=tensors,
        findings=findings,
        unlisted=unlisted,
        needs=need_entries(model, places),
        analyser=ANALYSER,
        graph=None,
        runtime_graph=None,
    )
    analysis["runs_on"] = runs_on.of_model(analysis)
    if graphs and model.graph:
        analysis["graph"] = views.graph_view(model.graph, model, shapes)
        if model.runtime_graph:
            rewritten = carry_rewritten(model.runtime_graph, model.graph, shapes)
            analysis["runtime_graph"] = views.graph_view(model.runtime_graph, model, rewritten)
    return analysis


def _guarded(
    model: Model,
    analyse: Callable[[], Analysis],
    hashes: Mapping[str, str],
    finish: Callable[[Analysis], _Form],
) -> _Form:
    """Every problem of the model becomes a finding. Only MemoryError and OSError get through."""
    try:
        return finish(analyse())
    except (MemoryError, OSError):
        raise
    except Exception as error:
        problem = internal_failure(model.files[0].path if model.files else None, error)
        return finish(
            _analyse(Model(model.format, model.files, problems=(problem,)), _NONE, hashes, False, None)
        )


def analyse_model(
    model: Model,
    input_shapes: InputShapes = _NONE,
    hashes: Mapping[str, str] = _NONE,
    *,
    graphs: bool = True,
    progress: Progress | None = None,
) -> Analysis:
    return _guarded(model, lambda: _analyse(model, input_shapes, hashes, graphs, progress), hashes, checked)


def _serialised(
    model: Model,
    input_shapes: InputShapes,
    hashes: Mapping[str, str],
    finish: Callable[[Analysis], SerialisedAnalysis],
) -> SerialisedAnalysis:
    return _guarded(model, lambda: _analyse(model, input_shapes, hashes, True, None), hashes, finish)


def _with_own_entries(models: list[Model]) -> list[Model]:
    """A part is known by its entry, and a member of an archive may have the path of an uploaded file."""
    counts = Counter(file.path for model in models for file in model.files[:1])
    if not (repeated := [path for path, count in counts.items() if count > 1]):
        return models
    message = f"Two models of the upload have the path {repeated[0]}."
    problem = Problem(RuleId.AMBIGUOUS, message, "Rename the archive or the folder.", file=repeated[0])
    return [Model(None, (), problems=(problem,))]


def _bundle(models: list[Model], input_shapes: InputShapes, hashes: Mapping[str, str]) -> SerialisedAnalysis:
    """Empties `models`: each is let go once it is text, so only one analysis is in memory at a time."""

    def finish(analysis: Analysis) -> SerialisedAnalysis:
        return SerialisedAnalysis.of(as_part(analysis))

    parts, reusable = [], True
    models.sort(key=lambda model: model.files[0].path)
    while models:
        model = models.pop(0)
        with suppress(MemoryError):
            parts.append(_serialised(model, input_shapes, hashes, finish))
            continue
        message = f"The audit of {model.files[0].path} needed more memory than the limit allows."
        hint = "If the model is valid, raise WEIGHBRIDGE_AUDIT_MEMORY_BYTES and upload it again."
        problems = (Problem(RuleId.LIMIT, message, hint),)
        model, reusable = Model(None, model.files, problems=problems, auxiliary=model.auxiliary), False
        parts.append(_serialised(model, _NONE, hashes, finish))
    return SerialisedAnalysis.bundle(parts, reusable=reusable)


def analyse_upload(
    files: Mapping[str, Path],
    entry: str | None = None,
    input_shapes: InputShapes = _NONE,
    hashes: Mapping[str, str] = _NONE,
) -> SerialisedAnalysis:
    """What the sandbox runs. `files` and `hashes` are by upload path. Several models give a bundle."""
    with Upload(files) as upload:
        chosen, passed_over = choose_models(upload, entry)
        models = _with_own_entries(chosen)
        if len(models) > 1:
            return _bundle(models, input_shapes, hashes)
        return _serialised(
            models[0],
            input_shapes,
            hashes,
            lambda analysis: SerialisedAnalysis.of({**analysis, "passed_over": passed_over}),
        )


def warm_up() -> None:
    """Import every parser now, for a process that forks one child per audit."""
    for module in pkgutil.walk_packages(parsers.__path__, "parsers."):
        importlib.import_module(module.name)
    for runtime in RUNTIMES.values():
        runtime.profile().releases()
    importlib.import_module("encodings.utf_8_sig")
    # onnx registers all of its schemas at the first look-up.
    importlib.import_module("onnx.defs").has("Relu")
