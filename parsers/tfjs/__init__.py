"""TensorFlow.js: a JSON file with a graph or a Keras configuration, and the weight shards that it lists."""

from __future__ import annotations

import re

from parsers.limits import MAX_STRUCTURE_BYTES
from parsers.model import Model
from parsers.upload import File, Upload

_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_BARE_MANIFEST = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*\[\s*\{\s*(?:"paths"\s*:\s*\[[^\]]*\]\s*,\s*)?'
    rb'"weights"\s*:\s*\[\s*\{\s*"(?:name|shape|dtype|quantization)"'
)
# A vocabulary may hold these words as keys too, but with a number for a value.
_PART = re.compile(rb'"(?:modelTopology|weightsManifest)"\s*(?::\s*(?:[{\[]|\Z)|\Z)')
_LABEL = re.compile(rb'"(?:format"\s*:\s*"(?:graph|layers)-model"|convertedBy"\s*:\s*"TensorFlow\.js)')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.S)
_CHUNK_BYTES = 2**20


def match(file: File) -> str | None:
    head = file.head
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head.decode("utf-16", "replace").encode()
        return "tfjs" if _OBJECT.match(head) and (_at_top(_PART, head) or _at_top(_LABEL, head)) else None
    if _BARE_MANIFEST.match(head):
        return "tfjs" if _find(file, re.compile(rb'"paths"\s*:\s*\[')) else None
    if not _OBJECT.match(head):
        return None
    if _at_top(_PART, head):
        return "tfjs"
    labelled = _at_top(_LABEL, head)
    if not labelled and not _find(file, _PART):
        return None
    data = file.read(0, MAX_STRUCTURE_BYTES)
    return "tfjs" if _at_top(_PART, data) or (labelled and _depth(data) > 0) else None


def _find(file: File, pattern: re.Pattern[bytes]) -> bool:
    """Whether the pattern occurs anywhere, without holding the file in memory."""
    starts = range(0, min(file.size, MAX_STRUCTURE_BYTES), _CHUNK_BYTES)
    return any(pattern.search(file.read(start, _CHUNK_BYTES + 256)) for start in starts)


def _depth(json: bytes) -> int:
    bare = _STRING.sub(b"", json)
    return bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")


def _at_top(key: re.Pattern[bytes], json: bytes) -> bool:
    """Whether the outermost object has the key."""
    depth = position = 0
    for found in key.finditer(json):
        depth += _depth(json[position : found.start()])
        position = found.start()
        if depth == 1:
            return True
    return False


def open_model(file: File, upload: Upload) -> Model:
    from parsers.tfjs.reader import read_model

    return read_model(file, upload)
