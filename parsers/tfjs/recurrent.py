"""What the recurrent layers store, and the shapes that they make."""

from __future__ import annotations

from dataclasses import replace

from parsers.tfjs import layer_rules
from parsers.tfjs.dims import Size, Sizes, times, with_size
from parsers.tfjs.keras import Layer
from parsers.tfjs.layer_rules import Needs, Shapes, biased, ranked

GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4, "ConvLSTM2D": 4}


def _cells(layer: Layer) -> list[tuple[str, Layer]]:
    """Each cell, with the prefix of its weights' names."""
    if layer.kind != "RNN":
        return [("", layer)]
    cells = layer.members
    stacked = isinstance(layer.get("cell"), list)
    if len(cells) == 1 and cells[0].kind == "StackedRNNCells":
        cells, stacked = cells[0].members, True
    if not cells or any(cell.kind.removesuffix("Cell") not in GATES for cell in cells):
        raise layer.invalid("needs a recurrent `cell`")
    return [
        (f"RNNCell_{index}/" if stacked else "", replace(cell, kind=cell.kind.removesuffix("Cell")))
        for index, cell in enumerate(cells)
    ]


def _frame(layer: Layer, shape: Sizes | None) -> Sizes:
    """The input of one step."""
    batch, _, *rest = ranked(layer, shape, 5 if layer.kind == "ConvLSTM2D" else 3)
    return (batch, *rest)


def weights(layer: Layer, shape: Sizes | None) -> Needs:
    frame = _frame(layer, shape)
    if layer.kind == "ConvLSTM2D":
        window, filters = layer.numbers("kernel_size", 2), layer.number("filters")
        _, _, channels = layer_rules.image(layer, frame)
        kernels: Needs = {
            "kernel": (*window, channels, 4 * filters),
            "recurrent_kernel": (*window, filters, 4 * filters),
        }
        return biased(layer, kernels, 4 * filters)
    needs: Needs = {}
    size = frame[-1]
    for prefix, cell in _cells(layer):
        if cell.kind == "GRU" and cell.get("reset_after"):
            raise layer.invalid("has `reset_after` set, which TF.js refuses. Train it with reset_after=False")
        units = cell.number("units")
        width = GATES[cell.kind] * units
        own = biased(cell, {"kernel": (size, width), "recurrent_kernel": (units, width)}, width)
        needs |= {prefix + name: sizes for name, sizes in own.items()}
        size = units
    return needs


def shapes(layer: Layer, inputs: Shapes) -> Shapes:
    frame = _frame(layer, inputs[0])
    states: list[Sizes] = []
    if layer.kind == "ConvLSTM2D":
        states = [layer_rules.convolution(layer, [frame])[0] or ()] * 2
    else:
        for _, cell in reversed(_cells(layer)):
            states += [with_size(frame, -1, cell.number("units"))] * (2 if cell.kind == "LSTM" else 1)
    batch, *rest = states[0]
    steps = inputs[0][1] if inputs[0] else None
    output = (batch, steps, *rest) if layer.get("return_sequences") else states[0]
    return [output, *(states if layer.get("return_state") else ())]


def places(layer: Layer, inputs: Shapes, _outputs: Shapes) -> Size:
    frame = _frame(layer, inputs[0])
    space: Sizes = ()
    if layer.kind == "ConvLSTM2D":
        _, space, _ = layer_rules.image(layer, layer_rules.convolution(layer, [frame])[0])
    return times(frame[0], inputs[0][1] if inputs[0] else None, *space)
