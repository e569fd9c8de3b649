"""Reads a tokenizer's files, as far as needed to know that they load and which ids they give."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from parsers.containers.json_values import Record, integer, items, record, text
from parsers.problems import Problem, RuleId
from parsers.releases import names
from parsers.releases.documents import MAX_DOCUMENT_BYTES, placeholder, read_json, read_text
from parsers.releases.folder import Folder
from parsers.releases.vocabulary import AddedToken, Vocabulary
from parsers.upload import File

_EVERYDAY = ("pad_token", "bos_token", "eos_token", "unk_token")


class Tokenizer(NamedTuple):
    config: Record
    vocabulary: Vocabulary | None
    added: list[AddedToken]
    everyday: set[str]
    """The special tokens that it puts into ordinary input."""


def read_tokenizer(folder: Folder) -> Tokenizer:
    config = folder.config(names.TOKENIZER_CONFIG) or {}
    # A config that lists the added tokens replaces the two files that used to.
    legacy = "added_tokens_decoder" not in config
    special = folder.record(names.SPECIAL_TOKENS, needed=legacy) or {}
    added_ids = folder.record(names.ADDED_TOKENS, needed=legacy) or {}
    roles = config | special if legacy else config
    vocabulary = _vocabulary(folder, bool(config))
    for name in names.TOKENIZER_TABLES:
        folder.read(name, _json_problem)
    added = [*(vocabulary.added if vocabulary else ())]
    if legacy and (file := folder.find(names.ADDED_TOKENS)):
        specials = {_content(token) for value in roles.values() for token in items(value) or [value]}
        added += [
            AddedToken(i, word, word in specials, file) for word, i in added_ids.items() if type(i) is int
        ]
    elif file := folder.find(names.TOKENIZER_CONFIG):
        added += _listed_tokens(config, file)
    return Tokenizer(config, vocabulary, added, {_content(roles.get(role)) for role in _EVERYDAY})


def _content(token: object) -> str:
    return text(token) or text(record(token).get("content"))


def _listed_tokens(config: Record, file: File) -> Iterator[AddedToken]:
    for key, token in record(config.get("added_tokens_decoder")).items():
        if (number := integer(key)) is not None:
            yield AddedToken(number, _content(token), record(token).get("special") is True, file)


def _vocabulary(folder: Folder, configured: bool) -> Vocabulary | None:
    whole = None
    if file := folder.take(names.TOKENIZER):
        from parsers.releases.tokenizer_json import read_tokenizer_json

        content = folder.parsed(file, read_tokenizer_json)
        if isinstance(content, Vocabulary):
            whole = content
        # Other libraries give this name to JSON of their own.
        elif configured or content.rule != RuleId.CONFIG_MISMATCH:
            folder.report(content)
    parts = {name: folder.read(name, _read_vocabulary, needed=file is None) for name in names.VOCABULARIES}
    if file:
        return whole
    return parts["vocab.json"] if folder.find("merges.txt") else parts["vocab.txt"]


def _json_problem(file: File) -> Problem | None:
    value = read_json(file)
    return value if isinstance(value, Problem) else None


def _read_vocabulary(file: File) -> Vocabulary | Problem | None:
    if file.name == "merges.txt" and file.size == 0:
        return None
    if file.name == "tekken.json":
        from parsers.releases.tokenizer_json import syntax_problem

        return syntax_problem(file)
    if file.name.endswith(".json"):
        ids = read_json(file)
        if isinstance(ids, Problem):
            return ids
        return Vocabulary(file, max((i for i in record(ids).values() if type(i) is int), default=-1) + 1)
    if problem := placeholder(file):
        return problem
    if file.name == "vocab.txt":
        lines = read_text(file)
        return lines if isinstance(lines, Problem) else Vocabulary(file, lines.rstrip("\n").count("\n") + 1)
    # Some files of these names are tiktoken's text. A SentencePiece model opens with its first piece.
    is_protobuf = file.head.startswith(b"\n") and file.name.endswith((".model", ".spm"))
    return _sentencepiece_problem(file) if is_protobuf and file.size <= MAX_DOCUMENT_BYTES else None


def _sentencepiece_problem(file: File) -> Problem | None:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError

    try:
        Empty.FromString(file.read(0, file.size))
    except DecodeError:
        return file.problem(RuleId.CORRUPT, f"{file.path} is a truncated or damaged SentencePiece model.")
    return None
