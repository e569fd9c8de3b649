"""The classes of nn, cunn, cudnn and nngraph: what kind each is, its shape rule and its cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from parsers.model import PLAIN, Node, Operator, Type
from parsers.torch7.shapes import arranging, features, lists, windows
from parsers.torch7.shapes.cases import Sizes, same, unary


def _unknown_cost(_node: Node, _inputs: Sequence[Type], _outputs: Sequence[Type]) -> None:
    return None


def no_cost(_node: Node, _inputs: Sequence[Type], _outputs: Sequence[Type]) -> int:
    return 0


def _retyped(_: Node, inputs: Sequence[Type]) -> Sequence[Type]:
    return [Type(shape=inputs[0].shape)] if len(inputs) == 1 else []


def _convolution(
    rule: Callable[[Node, Sizes], Sizes],
    ranks: tuple[int, ...],
    macs: Callable[[Node, Sequence[Type], Sequence[Type]], int | None] = windows.convolution_macs,
) -> Operator:
    return Operator("convolution", shapes=unary(rule, *ranks), macs=macs)


_FRAMES, _IMAGES, _VOLUMES = (2, 3), (3, 4), (4, 5)

PASS = Operator("control", shapes=same)
GATHER = Operator("control", shapes=lists.gather)
JOIN = Operator("shape", shapes=lists.join)
PICK = Operator("shape", shapes=lists.pick)
SLICE = Operator("shape", shapes=unary(arranging.select))
OPAQUE = Operator("control")
FOLD = Operator("shape", shapes=unary(arranging.fold))
UNFOLD = Operator("control", shapes=lists.unfold)
FLATTEN_SAMPLES = Operator("shape", shapes=unary(arranging.flatten_samples))
DOUBLE_CHANNELS = Operator("activation", shapes=lists.doubled_channels)
UNFOLLOWED = Operator(macs=_unknown_cost)

_LAYERS: tuple[tuple[str, Operator], ...] = (
    (
        "SpatialConvolution SpatialConvolutionMM SpatialDilatedConvolution",
        _convolution(windows.convolution, _IMAGES),
    ),
    ("VolumetricConvolution VolumetricDilatedConvolution", _convolution(windows.convolution, _VOLUMES)),
    (
        "SpatialFullConvolution",
        _convolution(windows.full_convolution, _IMAGES, windows.full_convolution_macs),
    ),
    (
        "VolumetricFullConvolution",
        _convolution(windows.full_convolution, _VOLUMES, windows.full_convolution_macs),
    ),
    ("SpatialConvolutionMap", _convolution(windows.mapped_convolution, _IMAGES)),
    (
        "SpatialFullConvolutionMap",
        _convolution(windows.mapped_convolution, _IMAGES, windows.full_convolution_macs),
    ),
    (
        "SpatialDepthWiseConvolution",
        _convolution(windows.depthwise_convolution, _IMAGES, windows.window_macs),
    ),
    ("SpatialConvolutionLocal", _convolution(windows.local_convolution, _IMAGES, windows.window_macs)),
    ("TemporalConvolution", _convolution(windows.temporal, _FRAMES)),
    ("TemporalRowConvolution SpatialConvolutionCUDA", Operator("convolution")),
    (
        "Linear LinearWeightNorm Cosine",
        Operator("linear", shapes=unary(features.linear, 1, 2), macs=features.linear_macs),
    ),
    ("Euclidean WeightedEuclidean", Operator("math", shapes=unary(features.linear, 1, 2))),
    ("Bilinear", Operator("linear", shapes=lists.bilinear, macs=features.linear_macs)),
    ("MM MV", Operator("linear", shapes=lists.matrix_product, macs=lists.matrix_product_macs)),
    ("SparseLinear IndexLinear PartialLinear Kmeans", Operator("linear")),
    ("LookupTable", Operator("data", shapes=unary(features.lookup, 1, 2))),
    ("BatchNormalization", Operator("normalization", shapes=unary(partial(features.batch_norm, 2), 1, 2))),
    (
        "SpatialBatchNormalization",
        Operator("normalization", shapes=unary(partial(features.batch_norm, 4), *_IMAGES)),
    ),
    (
        "VolumetricBatchNormalization",
        Operator("normalization", shapes=unary(partial(features.batch_norm, 5), *_VOLUMES)),
    ),
    (
        "Normalize SpatialContrastiveNormalization SpatialSubtractiveNormalization "
        "SpatialDivisiveNormalization",
        Operator("normalization", shapes=same),
    ),
    (
        "ReLU ReLU6 LeakyReLU RReLU ClippedReLU ELU Threshold Tanh HardTanh Clamp Sigmoid LogSigmoid SoftMax "
        "SoftMin LogSoftMax SpatialSoftMax SpatialLogSoftMax VolumetricSoftMax VolumetricLogSoftMax SoftPlus "
        "SoftSign SoftShrink HardShrink TanhShrink",
        Operator("activation", shapes=same),
    ),
    ("SpatialCrossMapLRN", Operator("normalization", shapes=unary(lambda _, shape: shape, *_IMAGES))),
    ("PReLU", Operator("activation", shapes=unary(features.prelu))),
    ("GatedLinearUnit", Operator("activation")),
    (
        "SpatialMaxPooling SpatialAveragePooling SpatialDilatedMaxPooling",
        Operator("pooling", shapes=unary(windows.pooling, *_IMAGES)),
    ),
    (
        "VolumetricMaxPooling VolumetricAveragePooling VolumetricDilatedMaxPooling",
        Operator("pooling", shapes=unary(windows.pooling, *_VOLUMES)),
    ),
    (
        "SpatialAdaptiveMaxPooling SpatialAdaptiveAveragePooling",
        Operator("pooling", shapes=unary(windows.adaptive_pooling, *_IMAGES)),
    ),
    (
        "SpatialFractionalMaxPooling SpatialMaxUnpooling",
        Operator("pooling", shapes=unary(windows.resized, *_IMAGES)),
    ),
    (
        "VolumetricFractionalMaxPooling VolumetricMaxUnpooling VolumetricReplicationPadding",
        Operator("pooling", shapes=unary(windows.resized, *_VOLUMES)),
    ),
    ("SpatialSubSampling", Operator("pooling", shapes=unary(windows.subsampling, *_IMAGES))),
    ("TemporalMaxPooling TemporalSubSampling", Operator("pooling", shapes=unary(windows.temporal, *_FRAMES))),
    ("TemporalDynamicKMaxPooling FeatureLPPooling SpatialMaxPoolingCUDA", Operator("pooling")),
    ("Abs Exp Log Sqrt Square Power Mul MulConstant AddConstant", Operator("math", shapes=same)),
    ("Add CAdd CMul", Operator("math", shapes=unary(features.broadcast))),
    ("Sum Mean Max Min", Operator("math", shapes=unary(arranging.reduce))),
    (
        "CAddTable CSubTable CMulTable CDivTable CMaxTable CMinTable",
        Operator("math", shapes=lists.elementwise),
    ),
    ("DotProduct CosineDistance PairwiseDistance", Operator("math", shapes=lists.distance)),
    ("MixtureTable CAddTensorTable", Operator("math")),
    (
        "SpatialZeroPadding SpatialReflectionPadding SpatialReplicationPadding",
        Operator("shape", shapes=unary(windows.padding, *_IMAGES)),
    ),
    (
        "SpatialUpSamplingNearest SpatialUpSamplingBilinear",
        Operator("shape", shapes=unary(windows.upsampling, *_IMAGES)),
    ),
    ("PixelShuffle", Operator("shape", shapes=unary(windows.pixel_shuffle, *_IMAGES))),
    ("View Reshape", Operator("shape", shapes=arranging.reshaping)),
    ("Transpose", Operator("shape", shapes=unary(arranging.transpose))),
    ("Select", SLICE),
    ("Narrow", Operator("shape", shapes=unary(arranging.narrow))),
    ("Squeeze", Operator("shape", shapes=unary(arranging.squeeze))),
    ("Unsqueeze", Operator("shape", shapes=unary(arranging.unsqueeze))),
    ("Replicate", Operator("shape", shapes=unary(arranging.replicate))),
    ("Padding", Operator("shape", shapes=unary(arranging.pad))),
    ("JoinTable", JOIN),
    ("SelectTable", PICK),
    ("SplitTable", Operator("shape", shapes=lists.split)),
    ("NarrowTable", Operator("shape", shapes=lists.narrow)),
    ("FlattenTable", Operator("shape", shapes=lists.flatten)),
    ("Copy", Operator("shape", shapes=_retyped)),
    ("Index MaskedSelect Collapse Convert UpSampling ZipTable ZipTableOneToMany", Operator("shape")),
    ("Constant OneHot", Operator("data")),
    (
        "Identity Contiguous Dropout SpatialDropout VolumetricDropout WhiteNoise GradientReversal L1Penalty "
        "ZeroGrad PrintSize",
        Operator(shapes=same),
    ),
    ("Module Container CriterionTable", PLAIN),
)

OPERATORS: dict[str, Operator] = {
    **{
        f"{library}.{name}": operator
        for names, operator in _LAYERS
        for name in names.split()
        for library in ("nn", "cudnn")
    },
    **dict.fromkeys(
        (f"cudnn.{name}" for name in ("RNN", "RNNReLU", "RNNTanh", "LSTM", "BLSTM", "GRU", "BGRU")),
        Operator("recurrent", shapes=unary(features.recurrent, 3), macs=features.recurrent_macs),
    ),
    "nngraph.JustTable": OPAQUE,
    "nngraph.JustElement": OPAQUE,
    "nn.ModuleFromCriterion": PLAIN,
}

DEBUGGING = frozenset({"nn.PrintSize", "nn.Profile", "nn.NaN"})
DROPOUTS = frozenset({"nn.Dropout", "nn.SpatialDropout", "nn.VolumetricDropout"})
