"""Reports as a CycloneDX 1.6 bill of materials, with each model as a machine-learning component."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from cyclonedx.model import ExternalReference, ExternalReferenceType, HashAlgorithm, HashType, Property, XsUri
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6

from audit.exports import Subject
from audit.exports.plain import label_of, printable
from audit.interface import type_text
from audit.parts import is_bundle, split
from audit.report import FileEntry, Report
from audit.version import VERSION


def _facts(report: Report) -> Iterator[tuple[str, object]]:
    summary = report["summary"]
    yield from ((key, report[key]) for key in ("verdict", "format", "format_version", "producer"))
    yield from (("policy", report["policy"]["source"]), ("policy:pattern", report["policy"].get("pattern")))
    yield from (("policy:ignored", name) for name in report["policy"].get("ignored", ()))
    yield from (("target", target) for target in report["policy"].get("targets", ()))
    yield from ((f"runs_on:{entry['runtime']}", entry["text"]) for entry in report.get("runs_on") or ())
    if architecture := report.get("architecture"):
        yield from (("architecture", architecture["name"]), ("model_type", architecture["model_type"]))
        yield "architecture:checked", str(architecture["checked"]).lower()
        yield "architecture:reason", architecture["reason"]
    yield from ((key, summary[key]) for key in ("nodes", "parameters", "weight_bytes", "macs"))
    yield from (("input", f"{port['name']} {type_text(port)}") for port in summary["inputs"])
    yield from (("output", f"{port['name']} {type_text(port)}") for port in summary["outputs"])
    yield from ((f"opset:{domain}", version) for domain, version in summary["opsets"].items())
    yield from ((f"op:{op}", count) for op, count in summary["ops"].items())
    yield from (("dtype", tensor["dtype"]) for tensor in report["tensors"])
    yield from ((f"finding:{label_of(finding)}", finding["rule"]) for finding in report["findings"])


def _hashes(files: Sequence[FileEntry]) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=file["sha256"]) for file in files]


def _properties(facts: Iterable[tuple[str, object]]) -> list[Property]:
    return [
        Property(name=printable(f"weighbridge:{name}"), value=printable(str(value)))
        for name, value in dict.fromkeys(facts)
        if value is not None
    ]


def _parts(subject: Subject, reference: str) -> Iterator[Component]:
    """Parts may share files, so the files are components of the bundle, and each part names its own."""
    for number, part in enumerate(split(subject.report).values(), 1):
        paths = (("file", subject.path(file["path"])) for file in part["files"])
        yield Component(
            type=ComponentType.MACHINE_LEARNING_MODEL,
            bom_ref=f"{reference}-part-{number}",
            name=printable(subject.path(part["entry"])),
            hashes=_hashes(part["files"][:1]),
            properties=_properties([*_facts(part), *paths]),
        )


def _component(subject: Subject, reference: str) -> Component:
    report = subject.report
    parts = list(_parts(subject, reference)) if is_bundle(report) else []
    return Component(
        type=ComponentType.MACHINE_LEARNING_MODEL,
        bom_ref=reference,
        name=printable(subject.name or subject.title),
        version=subject.version,
        hashes=[] if parts else _hashes(report["files"][:1]),
        properties=_properties(_facts(report)),
        external_references=[
            ExternalReference(type=ExternalReferenceType.STATIC_ANALYSIS_REPORT, url=XsUri(url))
            for url in filter(None, [subject.url])
        ],
        components=parts
        + [
            Component(
                type=ComponentType.FILE,
                bom_ref=f"{reference}-file-{number}",
                name=printable(subject.path(file["path"])),
                hashes=_hashes([file]),
                properties=[Property(name="weighbridge:bytes", value=str(file["bytes"]))],
            )
            for number, file in enumerate(report["files"], 1)
        ],
    )


def render(subjects: Sequence[Subject]) -> str:
    bom = Bom(components=[_component(subject, f"model-{n}") for n, subject in enumerate(subjects, 1)])
    tool = Component(
        type=ComponentType.APPLICATION, bom_ref="weighbridge", name="Weighbridge", version=VERSION
    )
    bom.metadata.tools.components.add(tool)
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"
