"""Models in formats that are recognised and not read. A format's row goes when it gets a parser."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from parsers.formats import FORMATS
from parsers.impostors import impostor
from parsers.phrases import listed
from parsers.problems import Problem, RuleId, as_one
from parsers.upload import File

if TYPE_CHECKING:
    from parsers.containers.pickle_records import Global

_Test = Callable[[File], bool]

*_TITLES, _LAST_TITLE = sorted((known.title for known in FORMATS.values()), key=str.lower)
SUPPORTED = f"Weighbridge reads {', '.join(_TITLES)} and {_LAST_TITLE}."
_LEAVE_OUT = "If that is intended, leave such files out with `exclude`."
_AS_WEIGHTS = re.compile(
    r"(^|[._-])(?<!class_)(?<!sample_)(model|weights?|params|parameters|checkpoint|ckpt)([._-]?\d+)?\.\w+$"
)
_HDF5 = b"\x89HDF\r\n\x1a\n"
_PACKAGE = re.compile(r"(.*\.mlmodelc)/.*", re.S)
_PICKLED = {"xgboost": "XGBoost", "lightgbm": "LightGBM", "catboost": "CatBoost", "sklearn": "scikit-learn"}


def _starts(pattern: bytes) -> _Test:
    return lambda file: re.match(pattern, file.head, re.S) is not None


def _ends(*suffixes: str) -> _Test:
    return lambda file: file.name.lower().endswith(suffixes)


def _binary(*suffixes: str) -> _Test:
    """For suffixes that text files have too."""
    return lambda file: _ends(*suffixes)(file) and re.search(rb"[\0-\x08]", file.head) is not None


def _either(*tests: _Test) -> _Test:
    return lambda file: any(test(file) for test in tests)


def _as_weights(*suffixes: str) -> _Test:
    """For containers that hold data as often as weights."""
    return lambda file: _ends(*suffixes)(file) and _AS_WEIGHTS.search(file.name.lower()) is not None


def _is_v1_checkpoint(file: File) -> bool:
    """One sorted table holds the values too. LevelDB's own files end alike."""
    from parsers.containers.sorted_tables import has_footer

    return bool(re.search(r"\.ckpt(-\d+)?$|-\d{5}-of-\d{5}$", file.name)) and has_footer(file)


_KINDS: dict[str, _Test] = {
    "TensorFlow text": _ends("saved_model.pbtxt"),
    "TensorFlow V1 checkpoint": _is_v1_checkpoint,
    "torch.distributed.checkpoint": _ends(".distcp"),
    "compiled Core ML": lambda file: file.name == "coremldata.bin" and not file.folder.endswith("analytics"),
    "TensorRT": _either(_starts(rb"[pf]trt[\0-\x08]"), _binary(".engine", ".trt", "model.plan")),
    "MNN": _ends(".mnn"),
    "Paddle": _either(_ends(".pdmodel", ".pdiparams", ".pdparams", "__model__"), _binary(".nb")),
    "Caffe": _ends(".caffemodel"),
    "RKNN": _either(_starts(rb"RKNN[\0-\x08]"), _ends(".rknn")),
    "Darknet": _binary(".weights"),
    "MXNet": _either(_starts(rb"\x12\x01\0{14}"), _binary(".params")),
    "XGBoost": _either(
        _starts(rb'\s*\{\s*"learner"\s*:\s*\{\s*"attributes"|\{L\0{7}\x07learner|binf.{0,4}[\0-\x08]'),
        _binary(".xgb", ".bst"),
    ),
    "LightGBM": _starts(rb"tree\r?\nversion=v\d"),
    "CatBoost": _either(_starts(rb"CBM1"), _binary(".cbm")),
    "Flax": _either(
        _as_weights(".msgpack"), lambda file: bool(re.match(r"flax_model.*\.msgpack$", file.name))
    ),
    "tch-rs": _binary(".ot"),
    "fastText": _starts(rb"\xba\x16\x4f\x2f"),
    "GGML": _starts(rb"(lmgg|fmgg|tjgg|algg).{0,3}\0"),
    "CTranslate2": _starts(rb"[\x02-\x09]\0\0\0.\0[A-Z]\w+Spec\0"),
    "Hailo": _ends(".hef"),
    "Qualcomm DLC": _binary(".dlc"),
    "MindSpore": _ends(".mindir"),
    "PMML": _ends(".pmml"),
    "skops": _ends(".skops"),
    "NumPy": _as_weights(".npy", ".npz"),
    "HDF5": lambda file: file.head.startswith(_HDF5) and _as_weights(".h5", ".hdf5")(file),
}
_DATA: dict[str, _Test] = {"NumPy": _either(_starts(rb"\x93NUMPY"), _ends(".npz")), "HDF5": _starts(_HDF5)}
"""Test inputs and voices come in these too, so such a file counts only if it is named or is all there is."""


class Unsupported(NamedTuple):
    file: File
    kind: str
    may_be_data: bool = False

    @property
    def path(self) -> str:
        """Core ML's folders stand for the files in them."""
        return _PACKAGE.sub(r"\1", self.file.path)


def recognise(file: File) -> Unsupported | None:
    """For a file that no parser has claimed."""
    for table in (_KINDS, _DATA):
        if kind := next((kind for kind, test in table.items() if test(file)), None):
            return None if impostor(file) else Unsupported(file, kind, table is _DATA)
    return None


def is_named_as_one(file: File) -> bool:
    """Whether its name alone is that of such a model, whatever it holds."""
    return any(test(replace(file, kept_head=b"\0")) for test in _KINDS.values())


def pickled_model(file: File, imports: Iterable[Global]) -> Unsupported | None:
    """Beside another model, such a pickle is usually its preprocessing."""
    libraries = {name.module.partition(".")[0] for name in imports}
    kind = next((kind for library, kind in _PICKLED.items() if library in libraries), None)
    return Unsupported(file, kind, may_be_data=True) if kind else None


def problem(found: Sequence[Unsupported], *, beside_model: bool) -> Problem:
    """One for them all."""

    def message(some: Sequence[Unsupported]) -> str:
        names = list(dict.fromkeys(f"{each.path} ({each.kind})" for each in some))
        formats = "its format" if len(names) == 1 else "their formats"
        return f"The weights in {listed(names)} were not checked: Weighbridge does not read {formats}."

    hint = _LEAVE_OUT if beside_model else SUPPORTED
    members = [
        Problem(
            RuleId.UNSUPPORTED, message([each]), hint, each.path, severity=None if beside_model else "error"
        )
        for each in {each.path: each for each in found}.values()
    ]
    return as_one(members, message(found))
