"""The graph operators that TF.js 4.22 runs: their inputs, outputs, and shape and cost rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from parsers.model import Node, Operator, Role, Trait, Type
from parsers.tfjs import arithmetic, graph_ops, layout, windowed

ShapeRule: TypeAlias = Callable[[Node, Sequence[Type]], Sequence[Type]]
CostRule: TypeAlias = Callable[[Node, Sequence[Type], Sequence[Type]], int | None]


@dataclass(frozen=True, slots=True)
class Op:
    operator: Operator
    required: int
    """The inputs that it cannot do without."""
    list_from: int | None
    """The position from which it takes any number of inputs."""


def _ops(
    category: str,
    names: str,
    inputs: str = "x",
    shapes: ShapeRule | None = None,
    macs: CostRule | None = None,
) -> dict[str, Op]:
    """Operators with the same inputs. `name?` is optional, `name*` is any number and `name+` at least one."""
    spelled = inputs.split()
    operator = Operator(
        category, inputs=tuple(name.rstrip("?*+") for name in spelled), shapes=shapes, macs=macs
    )
    required = sum(not name.endswith(("?", "*")) for name in spelled)
    list_from = next((index for index, name in enumerate(spelled) if name.endswith(("*", "+"))), None)
    return dict.fromkeys(names.split(), Op(operator, required, list_from))


_CONVOLUTION = (windowed.convolution, windowed.convolution_macs)
_MATMUL = (arithmetic.matmul, arithmetic.matmul_macs)
_SUPPRESSION = "boxes scores max_output_size iou_threshold"

OPS: dict[str, Op] = {
    **_ops("data", "Const Placeholder", ""),
    **_ops("data", "PlaceholderWithDefault", "default?"),
    **_ops("control", "NoOp", "", graph_ops.resolve),
    **_ops("data", "Identity StopGradient Snapshot", "x", graph_ops.resolve),
    **_ops("data", "IdentityN", "x*", graph_ops.resolve),
    **_ops("other", "Print", "x data?", graph_ops.resolve),
    **_ops("quantization", "FakeQuantWithMinMaxVars", "x min? max?", graph_ops.resolve),
    **_ops("shape", "Shape Size Rank", "x", graph_ops.resolve),
    **_ops("shape", "ShapeN", "x*", graph_ops.resolve),
    **_ops("convolution", "Conv1D Conv2D Conv3D", "x filter", *_CONVOLUTION),
    **_ops("convolution", "DepthwiseConv2d DepthwiseConv2dNative", "x filter", *_CONVOLUTION),
    **_ops("convolution", "_FusedConv2D FusedDepthwiseConv2dNative", "x filter bias? alpha?", *_CONVOLUTION),
    **_ops(
        "convolution",
        "Conv2DBackpropInput",
        "output_shape filter x",
        windowed.transposed_convolution,
        windowed.transposed_macs,
    ),
    **_ops("pooling", "AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolWithArgmax", "x", windowed.pooling),
    **_ops("pooling", "Dilation2D", "x filter"),
    **_ops("linear", "MatMul BatchMatMul BatchMatMulV2", "a b", *_MATMUL),
    **_ops("linear", "_FusedMatMul", "a b bias? alpha?", *_MATMUL),
    **_ops("linear", "Einsum", "x+", arithmetic.einsum, arithmetic.einsum_macs),
    **_ops(
        "normalization",
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        "x scale offset mean variance",
        arithmetic.batch_norm,
    ),
    **_ops("normalization", "LRN", "x", arithmetic.to_float),
    **_ops("activation", "Relu Relu6", "x", arithmetic.same_shape),
    **_ops(
        "activation", "Elu Selu LeakyRelu Sigmoid Tanh Softplus Softmax LogSoftmax", "x", arithmetic.to_float
    ),
    **_ops("activation", "Prelu", "x alpha", arithmetic.binary),
    **_ops("math", "Abs Neg Square Sign Round Ceil Floor OnesLike ZerosLike", "x", arithmetic.same_shape),
    **_ops("math", "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Erf", "x", arithmetic.to_float),
    **_ops(
        "math", "Exp Expm1 Log Log1p Reciprocal Rsqrt Sqrt Real Imag ComplexAbs", "x", arithmetic.to_float
    ),
    **_ops("math", "IsFinite IsInf IsNan LogicalNot", "x", arithmetic.to_bool),
    **_ops("math", "ClipByValue", "x min max", arithmetic.same_shape),
    **_ops("math", "Cumsum Cumprod", "x axis", arithmetic.same_shape),
    **_ops("math", "MatrixBandPart", "x lower upper", arithmetic.same_shape),
    **_ops("math", "Add AddV2 Sub Mul Div RealDiv DivNoNan FloorDiv Mod FloorMod", "a b", arithmetic.binary),
    **_ops("math", "Maximum Minimum Pow SquaredDifference Atan2 BitwiseAnd", "a b", arithmetic.binary),
    **_ops("math", "BiasAdd", "x bias", arithmetic.binary),
    **_ops("math", "AddN", "x+", arithmetic.add_n),
    **_ops("math", "Equal NotEqual Greater GreaterEqual Less LessEqual", "a b", arithmetic.comparison),
    **_ops("math", "LogicalAnd LogicalOr", "a b", arithmetic.comparison),
    **_ops("math", "Select SelectV2", "condition a b", arithmetic.select),
    **_ops(
        "math", "Max Min Mean Sum Prod All Any ArgMax ArgMin EuclideanNorm", "x axis", arithmetic.reduction
    ),
    **_ops("math", "TopKV2", "x k", arithmetic.top_k),
    **_ops("math", "Cast", "x", arithmetic.cast),
    **_ops("math", "Complex", "real imag", arithmetic.to_complex),
    **_ops("math", "FFT IFFT", "x", arithmetic.to_complex),
    **_ops("math", "RFFT IRFFT", "x fft_length?"),
    **_ops("math", "Bincount DenseBincount", "x size weights"),
    **_ops("math", "LowerBound UpperBound", "sorted values"),
    **_ops("math", "Unique UniqueV2", "x axis?"),
    **_ops("math", "ListDiff BroadcastArgs", "a b"),
    **_ops("math", "Where", "condition", layout.where),
    **_ops("math", "SparseSegmentMean SparseSegmentSum", "data indices segment_ids"),
    **_ops("shape", "Reshape", "x shape", layout.reshape),
    **_ops("shape", "EnsureShape", "x shape?", arithmetic.same_shape),
    **_ops("shape", "ExpandDims", "x axis", layout.expand_dims),
    **_ops("shape", "Squeeze", "x", layout.squeeze),
    **_ops("shape", "Transpose", "x perm", layout.transpose),
    **_ops("shape", "Concat ConcatV2", "x+", layout.concat),
    **_ops("shape", "Pack", "x+", layout.pack),
    **_ops("shape", "Unpack", "x", layout.unpack),
    **_ops("shape", "Split", "axis x", layout.split),
    **_ops("shape", "SplitV", "x sizes axis", layout.split_sizes),
    **_ops("shape", "Pad PadV2 MirrorPad", "x paddings value?", layout.pad),
    **_ops("shape", "Tile", "x multiples", layout.tile),
    **_ops("shape", "Slice", "x begin size", layout.slice_),
    **_ops("shape", "StridedSlice", "x begin end strides", layout.strided_slice),
    **_ops("shape", "Gather GatherV2", "params indices axis?", layout.gather),
    **_ops("shape", "GatherNd", "params indices", layout.gather_nd),
    **_ops("shape", "Reverse ReverseV2", "x axis", arithmetic.same_shape),
    **_ops("shape", "BroadcastTo", "x shape", layout.broadcast_to),
    **_ops("shape", "DepthToSpace", "x", layout.depth_to_space),
    **_ops("shape", "SpaceToBatchND", "x block_shape paddings", layout.space_and_batch),
    **_ops("shape", "BatchToSpaceND", "x block_shape crops", layout.space_and_batch),
    **_ops("shape", "ResizeBilinear ResizeNearestNeighbor", "images size", windowed.resize),
    **_ops("shape", "CropAndResize", "images boxes box_indices size", windowed.crop_and_resize),
    **_ops("shape", "ImageProjectiveTransformV3", "images transforms output_shape fill_value"),
    **_ops("shape", "ScatterNd", "indices updates shape"),
    **_ops("shape", "TensorScatterUpdate", "x indices updates", arithmetic.same_shape),
    **_ops("shape", "SparseToDense", "indices shape values default"),
    **_ops("shape", "SparseFillEmptyRows", "indices values shape default"),
    **_ops("shape", "SparseReshape", "indices shape new_shape"),
    **_ops("data", "Fill", "shape value", layout.filled),
    **_ops("data", "Ones Zeros RandomStandardNormal RandomUniform TruncatedNormal", "shape", layout.filled),
    **_ops("data", "RandomUniformInt", "shape min? max?", layout.filled),
    **_ops("data", "Range", "start limit delta?", layout.range_),
    **_ops("data", "LinSpace", "start stop count"),
    **_ops("data", "OneHot", "indices depth on? off?", layout.one_hot),
    **_ops("data", "Multinomial", "logits count"),
    **_ops("other", "NonMaxSuppressionV2", _SUPPRESSION, layout.selected),
    **_ops(
        "other", "NonMaxSuppressionV3 NonMaxSuppressionV4", f"{_SUPPRESSION} score_threshold", layout.selected
    ),
    **_ops("other", "NonMaxSuppressionV5", f"{_SUPPRESSION} score_threshold sigma", layout.selected),
    **_ops("other", "StaticRegexReplace StringToHashBucketFast", "x"),
    **_ops("other", "StringNGrams", "data splits"),
    **_ops("other", "StringSplit", "x delimiter"),
    **_ops("control", "Enter Exit NextIteration LoopCond", "x", arithmetic.forward),
    **_ops("control", "Switch", "x condition", arithmetic.forward),
    **_ops("control", "Merge", "x+", arithmetic.merge),
    **_ops("control", "If StatelessIf", "condition arguments*"),
    **_ops("control", "While StatelessWhile", "arguments*", arithmetic.loop),
    **_ops("data", "HashTable HashTableV2", ""),
    **_ops(
        "data", "InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2", "table keys values"
    ),
    **_ops("data", "LookupTableFind LookupTableFindV2", "table keys default"),
    **_ops("data", "LookupTableSize LookupTableSizeV2", "table"),
    **_ops("data", "TensorArrayV3", "size"),
    **_ops("data", "TensorArrayReadV3 TensorArrayGatherV3", "array index flow?"),
    **_ops("data", "TensorArrayWriteV3 TensorArrayScatterV3", "array index x flow?"),
    **_ops("data", "TensorArraySplitV3", "array x lengths flow?"),
    **_ops("data", "TensorArrayConcatV3 TensorArraySizeV3 TensorArrayCloseV3", "array flow?"),
    **_ops("data", "EmptyTensorList TensorListReserve", "element_shape size"),
    **_ops("data", "TensorListFromTensor", "x element_shape"),
    **_ops("data", "TensorListScatter TensorListScatterV2", "x indices element_shape size?"),
    **_ops("data", "TensorListSplit", "x element_shape lengths"),
    **_ops("data", "TensorListGather TensorListGetItem", "list index element_shape"),
    **_ops("data", "TensorListSetItem", "list index x"),
    **_ops("data", "TensorListPushBack", "list x"),
    **_ops("data", "TensorListResize", "list size"),
    **_ops("data", "TensorListStack TensorListPopBack", "list element_shape"),
    **_ops("data", "TensorListConcat TensorListConcatV2 TensorListLength", "list element_shape?"),
}

# Where TensorFlow has more outputs, as for Merge and FusedBatchNorm, TF.js gives only these.
OUTPUT_COUNTS = {
    **dict.fromkeys(("Switch", "TensorArrayV3", "TopKV2", "Unique", "UniqueV2", "ListDiff"), 2),
    **dict.fromkeys(("MaxPoolWithArgmax", "NonMaxSuppressionV4", "NonMaxSuppressionV5"), 2),
    "SparseReshape": 2,
    "StringNGrams": 2,
    "StringSplit": 3,
    "SparseFillEmptyRows": 4,
}
COUNTED_BY = {"Unpack": "num", "Split": "num_split", "SplitV": "num_split"}
"""The attribute that says how many outputs there are."""
ONE_PER_INPUT = (*graph_ops.VARIADIC, "While", "StatelessWhile")
NAMED_OUTPUTS = {"StringNGrams": ("ngrams", "ngrams_splits"), "StringSplit": ("indices", "values", "shape")}

CALLS = {
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
    **dict.fromkeys(("While", "StatelessWhile"), ("cond", "body")),
}
"""The attributes that name library functions."""

TRAITS = {"Print": Trait.DEBUG, "FakeQuantWithMinMaxVars": Trait.TRAINING, "NextIteration": Trait.LOOP_BACK}

ROLES: dict[str, Role] = {
    "filter": "weight",
    "params": "weight",
    **dict.fromkeys(("bias", "offset", "scale", "alpha"), "bias"),
    **dict.fromkeys(("mean", "variance"), "state"),
}
"""What a constant is for, by the name of the input that it is given to."""
