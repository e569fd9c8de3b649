"""The facts of one installed release, as the lines of the table spell them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from onnx import AttributeProto, ModelProto, TensorProto, helper

from parsers.runtimes.ort.registry import UNBOUNDED
from parsers.runtimes.ort.table import STANDARD
from tools import wheels
from tools.ort_profiles import trials

_HIGHEST_TRIED = 64
# The runtime limits these too, though its wheels have no operator in them.
_EMPTY_DOMAINS = (
    *("ai.onnx.preview", "ai.onnx.preview.training", "ai.onnx.training"),
    *("com.microsoft.experimental", "org.pytorch.aten"),
)
_DTYPES = {
    TensorProto.DataType.Name(code).lower(): helper.tensor_dtype_to_np_dtype(code).name
    for code in helper.get_all_tensor_dtypes()
} | {"string": "string"}


def _probe(folder: Path, *arguments: str) -> Any:
    return wheels.probe([folder], Path(__file__).with_name("probe.py"), *arguments)


def _outcomes(folder: Path, models: Iterable[ModelProto], *options: str) -> list[list[str]]:
    with wheels.scratch() as scratch:
        for index, model in enumerate(models):
            (scratch / f"{index}.onnx").write_bytes(model.SerializeToString())
        found = _probe(folder, str(scratch), *options)
    return [found[str(index)] for index in range(len(found))]


def _type(name: str) -> str:
    bare = re.sub(r"(?:sparse_)?tensor\((\w+)\)", r"\1", name.replace(" ", ""))
    return re.sub(r"\w+", lambda word: _DTYPES.get(word[0], word[0]), bare)


def _types(variables: Mapping[str, list[str]]) -> Iterator[str]:
    for variable, names in sorted(variables.items()):
        groups = defaultdict(list)
        for name in sorted(set(map(_type, names))):
            before, element, after = re.fullmatch(r"(.*?)(\w+)(\)*)", name).groups()
            groups[before, after].append(element)
        spelt = (before + "|".join(elements) + after for (before, after), elements in sorted(groups.items()))
        yield f"{_type(variable)}={';'.join(spelt)}"


def _span(first: int, last: int) -> str:
    return f"{first}-{'' if last >= UNBOUNDED else last}"


def _parameters(least: int, most: int, parameters: list[list[Any]]) -> Iterator[str]:
    yield _span(least, most)
    for name, type_, option, homogeneous in parameters:
        mark = {"Single": "", "Optional": "?", "Variadic": "*" if homogeneous else "**"}[option]
        yield f"{name.replace(' ', '_')}={_type(type_)}{mark}"


def _value(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode()
    return json.dumps(float(f"{value:.7g}") if isinstance(value, float) else value).replace(" ", r"\u0020")


def _attributes(attributes: Mapping[str, list[Any]]) -> Iterator[str]:
    for name, (kind, required, stored) in sorted(attributes.items()):
        default = ""
        if stored and kind in ("INT", "FLOAT", "STRING"):
            default = ":" + _value(
                helper.get_attribute_value(AttributeProto.FromString(bytes.fromhex(stored)))
            )
        yield f"{name}={kind.lower()}{'!' if required else ''}{default}"


def _operator(domain: str, op: str, *words: str) -> str:
    return " ".join(("op", domain or STANDARD, op, *words))


def _schema(schema: Mapping[str, Any], takes_any_attribute: bool) -> Iterator[str]:
    parts = [[side, *_parameters(*schema[side])] for side in ("inputs", "outputs")]
    parts += [["attributes", *_attributes(schema["attributes"])]] if schema["attributes"] else []
    parts += [["types", *_types(schema["types"])]] if schema["types"] else []
    parts += [["deprecated"]] if schema["deprecated"] else [["any-attribute"]] if takes_any_attribute else []
    for words in parts:
        yield _operator(schema["domain"], schema["op"], "schema", str(schema["since"]), *words)


def _limits(folder: Path, domains: Iterable[str]) -> tuple[int, dict[str, int]]:
    """The highest IR version, and the highest opset of each domain that has one."""
    tried = [(domain, version) for domain in (None, *domains) for version in range(1, _HIGHEST_TRIED + 1)]
    models = (
        trials.versioned({}, n) if domain is None else trials.versioned({domain: n}) for domain, n in tried
    )
    outcomes = zip(tried, _outcomes(folder, models), strict=True)
    highest = dict(pair for pair, (outcome, _) in outcomes if outcome == "runs")
    return highest.pop(None), {domain: n for domain, n in highest.items() if n < _HIGHEST_TRIED}


def _settings(folder: Path) -> Iterator[str]:
    """Each trial of one value, and each of several whose outcome those with fewer do not tell."""
    tried = sorted(trials.of_settings(), key=lambda trial: len(trial.settings))
    seen: dict[tuple[str, str], list[tuple[dict[str, Any], str]]] = defaultdict(list)
    for trial, (outcome, _) in zip(tried, _outcomes(folder, (each.model for each in tried)), strict=True):
        earlier = seen[trial.domain, trial.op]
        wider = [result for settings, result in earlier if settings.items() <= trial.settings.items()]
        if wider and wider[0] == "runs" and (len(trial.settings) == 1 or wider[-1] != outcome):
            settings = (f"{name}={_value(value)}" for name, value in sorted(trial.settings.items()))
            yield _operator(trial.domain, trial.op, "trial", *settings, outcome)
        earlier.append((trial.settings, outcome))


def _ort_files(folder: Path) -> Iterator[str]:
    """The types of weight that the release saves in an ORT file, and then refuses to load from it."""
    codes = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})
    outcomes = _outcomes(folder, map(trials.with_weight, codes), "--as-ort-file")
    for code, (outcome, _) in zip(codes, outcomes, strict=True):
        if outcome == "refused":
            yield f"ort-file {helper.tensor_dtype_to_np_dtype(code).name} refused"


def facts_of(release: str, folder: Path) -> set[str]:
    registry = _probe(folder)
    if registry["version"] != release:
        raise SystemExit(f"{folder} holds onnxruntime {registry['version']}, not {release}.")
    ir_version, opsets = _limits(folder, {*_EMPTY_DOMAINS, *(s["domain"] for s in registry["schemas"])})
    facts = {f"limit ir {ir_version}", *(f"limit opset {d or STANDARD} {n}" for d, n in opsets.items())}
    schemas = [s for s in registry["schemas"] if s["since"] <= opsets.get(s["domain"], UNBOUNDED)]
    outcomes = _outcomes(folder, map(trials.with_unknown_attribute, schemas))
    for schema, (_, message) in zip(schemas, outcomes, strict=True):
        facts.update(_schema(schema, f"Unrecognized attribute: {trials.UNKNOWN_ATTRIBUTE}" not in message))
    for domain, op, versions, types in registry["kernels"]:
        facts.add(_operator(domain, op, "kernel", _span(*versions), *_types(types)))
    return facts | {*_settings(folder), *_ort_files(folder)}
