"""The layer classes that TF.js 4.22 loads, and the other objects that a layer's settings may name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from parsers.tfjs import layer_rules as rules
from parsers.tfjs import recurrent
from parsers.tfjs.dims import Size, Sizes, times, with_size
from parsers.tfjs.document import record, text
from parsers.tfjs.keras import MODELS, Layer, snake
from parsers.tfjs.layer_rules import Needs, Shapes


@dataclass(frozen=True, slots=True)
class LayerClass:
    category: str
    shapes: Callable[[Layer, Shapes], Shapes] = rules.unchanged
    weights: Callable[[Layer, Sizes | None], Needs] = lambda _layer, _shape: {}
    """From its first input's shape, which may be unknown."""
    places: Callable[[Layer, Shapes, Shapes], Size] | None = None
    """How often it applies its kernels, from the shapes of its inputs and outputs."""


def wrapped(layer: Layer) -> tuple[Layer, LayerClass]:
    if len(layer.members) != 1 or layer.members[0].kind not in CLASSES:
        raise layer.invalid("needs a `layer` to wrap")
    return layer.members[0], CLASSES[layer.members[0].kind]


def fold_steps(layer: Layer, inputs: Shapes) -> Shapes:
    """A TimeDistributed layer treats each step as one more item of the batch."""
    shape = inputs[0]
    if shape is not None and len(shape) < 3:
        rules.ranked(layer, shape, 3)
    return [shape and (times(*shape[:2]), *shape[2:])]


def unfold_steps(_layer: Layer, inputs: Shapes) -> Shapes:
    """From the wrapped layer's result and the wrapper's own input."""
    result, given = inputs[0], inputs[-1]
    return [result and (*(given or (None, None))[:2], *result[1:])]


def _distributed(layer: Layer, inputs: Shapes) -> Shapes:
    inner, kind = wrapped(layer)
    return unfold_steps(layer, [*kind.shapes(inner, fold_steps(layer, inputs)), None, inputs[0]])


def _distributed_weights(layer: Layer, shape: Sizes | None) -> Needs:
    inner, kind = wrapped(layer)
    return kind.weights(inner, fold_steps(layer, [shape])[0])


def _distributed_places(layer: Layer, inputs: Shapes, _outputs: Shapes) -> Size:
    inner, kind = wrapped(layer)
    folded = fold_steps(layer, inputs)
    return kind.places(inner, folded, kind.shapes(inner, folded)) if kind.places else 0


def _recurrent_member(layer: Layer) -> Layer:
    inner, kind = wrapped(layer)
    if kind.shapes is not recurrent.shapes:
        raise layer.invalid(f"needs a recurrent layer to wrap, but has a {inner.kind}")
    return inner


def _bidirectional(layer: Layer, inputs: Shapes) -> Shapes:
    output, *states = recurrent.shapes(_recurrent_member(layer), inputs)
    mode = layer.config.get("merge_mode", "concat")
    if mode == "concat" and output:
        output = with_size(output, -1, times(output[-1], 2))
    return [*[output] * (2 if mode is None else 1), *states, *states]


def _bidirectional_weights(layer: Layer, shape: Sizes | None) -> Needs:
    inner = _recurrent_member(layer)
    needs = recurrent.weights(inner, shape)
    return {f"{way}_{inner.scope}/{name}": needs[name] for way in ("forward", "backward") for name in needs}


def _bidirectional_places(layer: Layer, inputs: Shapes, outputs: Shapes) -> Size:
    return recurrent.places(_recurrent_member(layer), inputs, outputs)


def _classes(names: str, kind: LayerClass) -> dict[str, LayerClass]:
    return dict.fromkeys(names.split(), kind)


def _unknown_shape(_layer: Layer, _inputs: Shapes) -> Shapes:
    return [None]


CLASSES: dict[str, LayerClass] = {
    **dict.fromkeys(MODELS, LayerClass("control", lambda _layer, inputs: inputs)),
    "InputLayer": LayerClass("data", rules.declared_input),
    "Embedding": LayerClass("data", rules.embedding, rules.embedding_weights),
    "CategoryEncoding": LayerClass("data", _unknown_shape),
    "Dense": LayerClass("linear", rules.dense, rules.dense_weights, rules.dense_places),
    "Dot": LayerClass("linear", rules.dot, places=rules.dot_places),
    **_classes(
        "Conv1D Conv2D Conv3D Conv2DTranspose Conv3DTranspose DepthwiseConv2D SeparableConv2D",
        LayerClass("convolution", rules.convolution, rules.convolution_weights, rules.convolution_places),
    ),
    **_classes(
        "RNN SimpleRNN GRU LSTM ConvLSTM2D",
        LayerClass("recurrent", recurrent.shapes, recurrent.weights, recurrent.places),
    ),
    **_classes(
        "SimpleRNNCell GRUCell LSTMCell ConvLSTM2DCell StackedRNNCells",
        LayerClass("recurrent", _unknown_shape),
    ),
    "Bidirectional": LayerClass("recurrent", _bidirectional, _bidirectional_weights, _bidirectional_places),
    "TimeDistributed": LayerClass("control", _distributed, _distributed_weights, _distributed_places),
    **_classes(
        "BatchNormalization LayerNormalization",
        LayerClass("normalization", weights=rules.normalization_weights),
    ),
    **_classes("Activation ELU LeakyReLU ReLU ThresholdedReLU", LayerClass("activation")),
    "Softmax": LayerClass("activation", rules.softmax),
    "PReLU": LayerClass("activation", weights=rules.prelu_weights),
    **_classes(
        "AveragePooling1D AveragePooling2D AveragePooling3D MaxPooling1D MaxPooling2D MaxPooling3D "
        "GlobalAveragePooling1D GlobalAveragePooling2D GlobalMaxPooling1D GlobalMaxPooling2D",
        LayerClass("pooling", rules.pooling),
    ),
    **_classes("Add Average Maximum Minimum Multiply", LayerClass("math", rules.merge)),
    "Rescaling": LayerClass("math"),
    **_classes(
        "AlphaDropout Dropout GaussianDropout GaussianNoise SpatialDropout1D Masking", LayerClass("other")
    ),
    **_classes("Cropping2D UpSampling2D ZeroPadding2D", LayerClass("shape", rules.reframing)),
    **_classes("CenterCrop RandomWidth Resizing", LayerClass("shape", rules.resizing)),
    "Concatenate": LayerClass("shape", rules.concatenate),
    "Flatten": LayerClass("shape", rules.flatten),
    "Permute": LayerClass("shape", rules.permute),
    "RepeatVector": LayerClass("shape", rules.repeat),
    "Reshape": LayerClass("shape", rules.reshape),
}

_OBJECTS = {
    "activation": [
        *("elu", "gelu", "hard_sigmoid", "linear", "log_softmax", "mish", "relu", "relu6", "selu"),
        *("sigmoid", "softmax", "softplus", "softsign", "swish", "tanh"),
    ],
    "regularizer": ["L1L2"],
    "constraint": ["MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm"],
    "initializer": [
        *("Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Identity", "LeCunNormal"),
        *("LeCunUniform", "Ones", "Orthogonal", "RandomNormal", "RandomUniform", "TruncatedNormal"),
        *("VarianceScaling", "Zeros"),
    ],
}


def unknown_objects(layer: Layer) -> Iterator[tuple[str, str]]:
    """The activations, regularizers, constraints and initializers in a layer's settings that TF.js lacks."""
    for key, value in layer.config.items():
        sort = key.rpartition("_")[2]
        name = text(record(value).get("class_name")) or (snake(text(value)) if sort == "activation" else "")
        if sort in _OBJECTS and name and name not in _OBJECTS[sort]:
            yield sort, name
