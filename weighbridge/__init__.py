"""Audit model files before they ship.

    import weighbridge

    weighbridge.check("out/").raise_for_verdict()

Each call runs in a child process with limits on time and memory. A damaged or hostile file therefore cannot
harm the caller, and no numpy, onnx or protobuf is loaded into it.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weighbridge._api import check, diff, pull, upload
    from weighbridge._diffs import (
        ArchitectureChange,
        Change,
        Conversion,
        ConversionTotal,
        Diff,
        Elements,
        FileChange,
        FindingChanges,
        GraphDiff,
        InterfaceChange,
        LayerError,
        LeftOut,
        Lineage,
        Moved,
        NodeChange,
        NodeDifference,
        PartChange,
        RunsOnChange,
        SettingChange,
        TemplateChange,
        TensorChange,
        ValueDifference,
    )
    from weighbridge._errors import AuditFailed, Error
    from weighbridge._reports import (
        Architecture,
        FileEntry,
        Finding,
        Histogram,
        Part,
        PolicyUsed,
        Port,
        ReleaseRange,
        Report,
        RunsOn,
        Summary,
        TensorEntry,
    )
    from weighbridge._results import PulledFile, PullResult, Result, UploadResult
else:
    # The command imports this package too, and would start more slowly if it had to build the result types.
    def __getattr__(name: str) -> object:
        for part in ("_errors", "_reports", "_results", "_diffs", "_api") if name in __all__ else ():
            if found := getattr(importlib.import_module(f"weighbridge.{part}"), name, None):
                return found
        raise AttributeError(f"module 'weighbridge' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list({*__all__, *globals()})


__version__ = "0.1.0"

__all__ = [
    "Architecture",
    "ArchitectureChange",
    "AuditFailed",
    "Change",
    "Conversion",
    "ConversionTotal",
    "Diff",
    "Elements",
    "Error",
    "FileChange",
    "FileEntry",
    "Finding",
    "FindingChanges",
    "GraphDiff",
    "Histogram",
    "InterfaceChange",
    "LayerError",
    "LeftOut",
    "Lineage",
    "Moved",
    "NodeChange",
    "NodeDifference",
    "Part",
    "PartChange",
    "PolicyUsed",
    "Port",
    "PullResult",
    "PulledFile",
    "ReleaseRange",
    "Report",
    "Result",
    "RunsOn",
    "RunsOnChange",
    "SettingChange",
    "Summary",
    "TemplateChange",
    "TensorChange",
    "TensorEntry",
    "UploadResult",
    "ValueDifference",
    "__version__",
    "check",
    "diff",
    "pull",
    "upload",
]
