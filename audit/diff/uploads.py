"""Opens stored uploads again, for a diff by values."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from audit.analysis import analyse_model
from audit.diff.companions import is_self_contained
from audit.diff.files import Opened, diff_files
from audit.diff.result import Diff
from audit.parts import split
from audit.report import Analysis
from audit.serialised import storable
from audit.version import ANALYSER
from parsers.discovery import upload_models
from parsers.model import Model
from parsers.upload import Upload


class StoredUpload(TypedDict):
    hashes: dict[str, str]
    """By upload path."""
    entry: str | None
    input_shapes: dict[str, list[int]]
    analysis: Analysis | None
    """Used if today's analyser made it. Another may name or place tensors differently."""
    tensors: NotRequired[list[str]]
    """More of its tensors, as JSON lists. Text takes the sender a quarter of the memory."""
    has_companions: bool
    """False for an upload from before config and tokenizer files were sent."""


def open_upload(blobs: Mapping[str, Path], stored: StoredUpload, keep: ExitStack) -> Opened:
    """`blobs` is by SHA-256."""
    upload = keep.enter_context(Upload({path: blobs[sha256] for path, sha256 in stored["hashes"].items()}))
    shapes = {name: tuple(shape) for name, shape in stored["input_shapes"].items()}
    whole = stored["analysis"]
    if whole:
        whole["tensors"] += (tensor for text in stored.get("tensors", ()) for tensor in json.loads(text))
    known = split(whole) if whole and whole["analyser"] == ANALYSER and whole["format"] else {}

    def analysis_of(model: Model) -> Analysis:
        analysis = known.get(storable(model.files[0].path)) if model.files else None
        analysis = analysis or analyse_model(model, shapes, stored["hashes"], graphs=False)
        if not stored["has_companions"] and not is_self_contained(analysis):
            analysis.pop("chat_templates", None)
        return analysis

    return Opened.of([(model, analysis_of(model)) for model in upload_models(upload, stored["entry"])])


def diff_uploads(blobs: Mapping[str, Path], before: StoredUpload, after: StoredUpload) -> Diff:
    """What the sandbox runs."""
    with ExitStack() as keep:
        return diff_files(open_upload(blobs, before, keep), open_upload(blobs, after, keep))
