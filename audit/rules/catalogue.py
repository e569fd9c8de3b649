"""Every rule: what it finds, why that matters, and how to fix it. All documentation is made from this."""

from __future__ import annotations

from dataclasses import dataclass

from audit.report import Severity
from parsers.problems import RuleId


@dataclass(frozen=True, slots=True)
class Rule:
    id: RuleId
    severity: Severity
    finds: str
    why: str
    mend: str
    """How to fix it. `weighbridge rules --format json` gives it under this name."""


_EXPORT = "Export the model again, or fix the tool that edited it."
_POLICY = "Change the model, or change or waive the policy."

_RULES = (
    Rule(
        RuleId.UNRECOGNIZED,
        "error",
        "A file that should be a model is not one.",
        "An empty file, a web page or a file of another kind fails only when the application loads it.",
        "Check the step that made or downloaded the file.",
    ),
    Rule(
        RuleId.CORRUPT,
        "error",
        "A model file is malformed, truncated, or fails its own checksum.",
        "The runtime refuses it, or reads bytes that were never written.",
        "Copy or export the file again, and compare its SHA-256 with the source.",
    ),
    Rule(
        RuleId.LFS_POINTER,
        "error",
        "A model file is a Git LFS pointer.",
        "The pointer is a few lines of text. The model was never fetched.",
        "Run `git lfs pull`, or enable LFS in the checkout step.",
    ),
    Rule(
        RuleId.AMBIGUOUS,
        "error",
        "`entry` fits several models of an upload, or two models have the same path.",
        "A guess could pass the wrong one.",
        "Give the whole path of one model's main file, or leave `entry` out to audit them all.",
    ),
    Rule(
        RuleId.LIMIT,
        "error",
        "The model exceeds a limit on size, depth, time or memory.",
        "It could not be checked, so it cannot pass.",
        "Check that you sent the right file. An administrator can raise the time and memory limits.",
    ),
    Rule(
        RuleId.UNSUPPORTED,
        "warning",
        "A model is in a format that is not read. An error if it was named, or is all there is.",
        "Nothing in it was checked, so a pass says nothing about it.",
        "Export it to a format that is read, or leave it out with `exclude`.",
    ),
    Rule(
        RuleId.CONFIG_MISMATCH,
        "error",
        "A model's files or settings contradict each other, or a setting is missing or invalid.",
        "The loader refuses the model, or drops weights and gives wrong answers with no error.",
        "Take the config, the tokenizer and the weights from the same save.",
    ),
    Rule(
        RuleId.SIZE_MISMATCH,
        "error",
        "The stored bytes differ from the declared bytes.",
        "With too few the runtime crashes or reads garbage. With too many it often loads the wrong values "
        "silently.",
        "Copy the files again, as binary files. Take a graph and its weights from the same export.",
    ),
    Rule(
        RuleId.SHAPE_MISMATCH,
        "error",
        "A weight's size contradicts its layer's settings or its input.",
        "Many runtimes load such a model, and fail or read out of bounds on the first run.",
        _EXPORT,
    ),
    Rule(
        RuleId.WEIGHTS_MISSING,
        "error",
        "A weights file, shard or record is missing.",
        "The model cannot run without it.",
        "Send every file of the model, under the names and folders that it was saved with.",
    ),
    Rule(
        RuleId.NAN,
        "error",
        "A weight holds NaN. A single constant that is NaN is only a warning.",
        "NaN spreads to every result that it touches, and no runtime complains.",
        "Export from a checkpoint taken before training diverged, or fix the conversion.",
    ),
    Rule(
        RuleId.INF,
        "warning",
        "A tensor holds infinite values. An error in a learned weight. Single constants are exempt.",
        "Infinity is normal in a mask. In a learned weight it is an overflow, and gives NaN when multiplied "
        "by zero.",
        "Keep the layer in a wider type, or waive the finding for a mask.",
    ),
    Rule(
        RuleId.HOLE,
        "error",
        "A stretch of a weights file was never written, and holds only zeros.",
        "The file has the right size and loads, and the model gives wrong answers.",
        "Download or copy the file again, and compare its SHA-256 with the source.",
    ),
    Rule(
        RuleId.OUTLIER,
        "error",
        "A few values of a weight are absurdly far from all the rest.",
        "One such value, as a flipped bit leaves, can decide every answer of the model.",
        "Compare the file's SHA-256 with the source. If they are equal, use an earlier checkpoint.",
    ),
    Rule(
        RuleId.BAD_SCALE,
        "error",
        "Quantisation scales cannot be right.",
        "The layer computes zeros, or values that are many times too large or too small.",
        "Quantise the model again, and check the calibration step.",
    ),
    Rule(
        RuleId.UNTRAINED,
        "warning",
        "A head or an adapter is still as it was initialised, in a model that is otherwise trained.",
        "The head answers at random, and the adapter changes nothing.",
        "Check that the trained weights were loaded before the model was saved.",
    ),
    Rule(
        RuleId.ALL_ZERO,
        "warning",
        "A learned weight is all zeros. Biases, scalars and constants are exempt.",
        "The layer ignores its input: it was never trained or loaded.",
        "Check that the checkpoint was loaded before the export.",
    ),
    Rule(
        RuleId.UNUSED_WEIGHT,
        "warning",
        "No node uses a stored tensor. Scalars are exempt.",
        "It makes the file larger, and may be a layer that was meant to be connected.",
        "Remove it, or connect the node that should use it.",
    ),
    Rule(
        RuleId.DUPLICATE_WEIGHT,
        "info",
        "Equal tensors of at least 4 KiB are stored more than once.",
        "The copies cost download size and memory.",
        "Share one tensor between the nodes.",
    ),
    Rule(
        RuleId.FP16_RANGE,
        "info",
        "A tensor holds values beyond 65,504, the largest float16. Masks are exempt.",
        "They become infinite if the model is converted to float16 or run in it.",
        "Keep this tensor in float32, or clamp it before converting.",
    ),
    Rule(RuleId.CYCLE, "error", "Nodes depend on their own outputs.", "None of them can run first.", _EXPORT),
    Rule(
        RuleId.UNDEFINED_INPUT,
        "error",
        "A node reads a value that nothing provides.",
        "The runtime refuses the model, or loads it and crashes on the first run.",
        "Correct the name, or restore the node or input that produced the value.",
    ),
    Rule(
        RuleId.MISSING_OUTPUT,
        "error",
        "No node produces a declared output.",
        "The application asks for a result that the model cannot give.",
        "Correct the output's name, or restore the node that produced it.",
    ),
    Rule(
        RuleId.DUPLICATE_VALUE,
        "error",
        "One value name is defined twice.",
        "The runtime refuses the model, or silently picks one definition.",
        "Give each value a unique name.",
    ),
    Rule(
        RuleId.DUPLICATE_NODE,
        "error",
        "Nodes of one graph share a name. Only a warning where the runtime allows it.",
        "The runtime refuses the model, or one node hides the other.",
        "Give each node a unique name.",
    ),
    Rule(
        RuleId.COUNT_MISMATCH,
        "error",
        "A header's count of layers or values differs from what follows.",
        "With a low count the runtime silently drops layers or overruns memory. With a high one it refuses "
        "the file.",
        "Correct the header after adding or removing lines.",
    ),
    Rule(
        RuleId.INVALID_NODE,
        "error",
        "A node has inputs, types or settings that its operator does not allow.",
        "The runtime refuses the model.",
        _EXPORT,
    ),
    Rule(
        RuleId.SHAPE_CONFLICT,
        "error",
        "Shapes do not fit together. Only a warning where it depends on an annotation or a suggested size.",
        "The model fails at the first run.",
        _EXPORT,
    ),
    Rule(
        RuleId.UNKNOWN_OP,
        "warning",
        "An operator that the standard runtime does not have.",
        "The model loads only if the application registers it, and its nodes cannot be checked.",
        "Make sure that the application registers it, then waive the finding.",
    ),
    Rule(
        RuleId.DEAD_NODE,
        "warning",
        "No output depends on a node.",
        "It may cost time at every run, or be a result that was meant to be an output.",
        "Remove the node, or declare its result as an output.",
    ),
    Rule(
        RuleId.DEBUG_OP,
        "warning",
        "A debugging operator, such as Print.",
        "It slows every run and can write users' data to a log.",
        "Remove it before the export.",
    ),
    Rule(
        RuleId.TRAINING_OP,
        "warning",
        "An operator that belongs to training: fake quantisation, or dropout in training mode.",
        "Results are random, or differ from those that were validated.",
        "Put the model in evaluation mode before the export.",
    ),
    Rule(
        RuleId.CODE_EXECUTION,
        "error",
        "A pickle refers to a function or class outside the allow-list.",
        "Loading the file can run any code on the machine.",
        "Do not load it. If you trust its source, save only a state dict, or use safetensors. "
        "If you trust the name, add it to `allowed_globals` in the policy.",
    ),
    Rule(
        RuleId.PATH_ESCAPE,
        "error",
        "A path or link in the model leads out of its folder or archive.",
        "A loader that follows it reads or writes other files on the machine.",
        "Keep all files of the model in its folder, named by relative paths.",
    ),
    Rule(
        RuleId.EMBEDDED_CODE,
        "warning",
        "The file holds a compiled Lua function, or code or an operator that touches files or the network.",
        "Running the model can do more than compute, and what it does cannot be checked.",
        "Remove that code from the model before saving it.",
    ),
    Rule(
        RuleId.UNKNOWN_CLASS,
        "warning",
        "A pickle restores an object of a class from outside the standard library.",
        "Loading imports the class's module, which must be present and trusted.",
        "Save a state dict instead of the whole model. "
        "If you trust the name, add it to `allowed_globals` in the policy.",
    ),
    Rule(
        RuleId.INCOMPLETE,
        "warning",
        "A part of the model could not be checked.",
        "A problem in that part would not be noticed.",
        "The message says which part and why. Test that part in the runtime.",
    ),
    Rule(
        RuleId.AUDIT_FAILED,
        "error",
        "Weighbridge itself failed on the model.",
        "The model was not checked, so it cannot pass.",
        "Report the message, with the file if you can share it.",
    ),
    Rule(
        RuleId.MAX_BYTES,
        "error",
        "The model's files are larger than `max_bytes`.",
        "Size is a budget for downloads and app bundles.",
        _POLICY,
    ),
    Rule(
        RuleId.MAX_PARAMETERS,
        "error",
        "The model has more parameters than `max_parameters`.",
        "Parameters are a budget for memory.",
        _POLICY,
    ),
    Rule(
        RuleId.MAX_GROWTH,
        "error",
        "The weights grew by more than `max_growth_percent` since the baseline.",
        "Sudden growth is often a lost quantisation step or the wrong checkpoint.",
        _POLICY,
    ),
    Rule(
        RuleId.MAX_SHRINK,
        "error",
        "The weights shrank by more than `max_shrink_percent` since the baseline.",
        "A part of the model may have been left out of the export.",
        _POLICY,
    ),
    Rule(
        RuleId.INTERFACE_CHANGED,
        "error",
        "An input or output differs from the baseline's, and `stable_interface` is set.",
        "Applications rely on the names, types and shapes of inputs and outputs.",
        _POLICY,
    ),
    Rule(
        RuleId.DTYPE,
        "error",
        "A floating-point weight has a type outside `allowed_dtypes`.",
        "A conversion step was skipped, or left layers out.",
        _POLICY,
    ),
    Rule(
        RuleId.DENIED_OP,
        "error",
        "The model uses an operator in `denied_ops`.",
        "A target device or runtime does not support it.",
        _POLICY,
    ),
    Rule(
        RuleId.MAX_OPSET,
        "error",
        "The ONNX operator set is newer than `max_opset`.",
        "Older runtimes refuse it.",
        "Export for an older operator set.",
    ),
    Rule(
        RuleId.MAX_IR_VERSION,
        "error",
        "The ONNX IR version is newer than `max_ir_version`.",
        "Older runtimes refuse it.",
        "Save with an older IR version.",
    ),
    Rule(
        RuleId.TARGET_UNSUPPORTED,
        "error",
        "A runtime in `targets` cannot load the model. Only a note if no target could be applied.",
        "The file is sound, and the application that ships that release fails to load it.",
        "Export the model for that release, as the hint says, or ship a release that loads it.",
    ),
)

RULES: dict[str, Rule] = {str(rule.id): rule for rule in _RULES}
