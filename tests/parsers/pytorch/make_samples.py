"""Writes samples/, and the figures that torch itself gives for them. Run it by hand, with torch 2.13."""

import enum
import json
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

SAMPLES = Path(__file__).parent / "samples"
STORED_AS = {"qint8": "int8", "quint8": "uint8", "qint32": "int32", "quint4x2": "uint4", "quint2x4": "uint2"}
figures = {}


def describe(tensor):
    dtype = str(tensor.dtype).removeprefix("torch.")
    found = {"dtype": STORED_AS.get(dtype, dtype), "shape": list(tensor.shape)}
    values = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    if values.numel() and not values.is_complex() and not values.is_meta:
        values = values.double()
        found |= {"min": values.min().item(), "max": values.max().item(), "mean": values.mean().item()}
    return found


def leaves(value):
    return [leaf for member in value for leaf in leaves(member)] if isinstance(value, tuple) else [value]


def record(name, tensors, model=None, inputs=None, cost=True):
    figures[name] = {"tensors": {key: describe(tensor) for key, tensor in tensors.items()}}
    if inputs:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            outputs = leaves(model(*inputs.values()))
        figures[name]["inputs"] = {key: list(value.shape) for key, value in inputs.items()}
        figures[name]["outputs"] = [list(output.shape) for output in outputs]
        figures[name] |= {"macs": counter.get_total_flops() // 2} if cost else {}


def checkpoint(name, value, tensors=None, **options):
    torch.save(value, SAMPLES / name, **options)
    record(name, value if tensors is None else tensors)


def script(name, module, eager=None, inputs=None, tensors=None, cost=True, lite=False):
    path = SAMPLES / name
    (module._save_for_lite_interpreter if lite else module.save)(str(path))
    # The debug records hold source paths, and most of the bytes.
    with zipfile.ZipFile(path) as archive:
        records = [(info, archive.read(info)) for info in archive.infolist() if "debug" not in info.filename]
    with zipfile.ZipFile(path, "w") as archive:
        for info, data in records:
            archive.writestr(zipfile.ZipInfo(info.filename), data, info.compress_type)
    loaded = torch.jit.load(path)
    record(name, loaded.state_dict() if tensors is None else tensors, eager, inputs, cost)


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Conv2d(4, 8, 3, groups=2, padding="same"),
        nn.GroupNorm(2, 8),
        nn.PReLU(8),
        nn.ConvTranspose2d(8, 4, 2, 2),
        nn.InstanceNorm2d(4, affine=True),
        nn.Upsample(scale_factor=2.0, mode="bilinear"),
        nn.ZeroPad2d((1, 2, 0, 1)),
        nn.Conv2d(4, 4, (1, 3), stride=2, dilation=2),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Dropout(),
        nn.LayerNorm(16),
        nn.Linear(16, 5),
        nn.Softmax(-1),
    ).eval()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        self.rnn = nn.LSTM(8, 4, 2, bidirectional=True)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.rnn(self.embedding(tokens))[0])


class Shapes(nn.Module):
    def forward(self, x):
        first, second = x.chunk(2, 3)
        return (
            first,
            second,
            x.split([1, 3], 1)[1],
            x.unbind(0)[1],
            x.view(x.size(0), -1, x.size(3) // 1),
            x.permute(3, 0, 2, 1).transpose(0, 1).flatten(1, 2),
            x[:, 1:, ::2, -3:],
            x[0, :, None, 2].squeeze(1).t(),
            x.narrow(2, 1, 3).unflatten(1, (2, -1)),
            torch.cat([x, x[:, :1]], 1),
            torch.stack([x, x, x], -1),
            x.mean((2, 3), keepdim=True).expand(-1, -1, 3, 2).repeat(2, 1, 1, 2, 1),
            x.sum(),
            x.max(1)[1],
            x.argmax(-1),
            x @ x.transpose(2, 3),
            torch.where(x > 0, x, x[0, 0, 0]) + torch.arange(x.size(3)),
            torch.zeros(x.size(1), 2),
            functional.pad(x, (1, 2, 3, 0), mode="reflect"),
            functional.pixel_shuffle(x, 2),
            functional.avg_pool2d(x, 2, padding=1),
            functional.max_pool2d(x, 2, 3, padding=1, ceil_mode=True),
            functional.interpolate(x, size=(3, 9)),
            functional.interpolate(x, scale_factor=1.5),
            functional.adaptive_max_pool2d(x, (2, 1)),
        )


class Colour(enum.Enum):
    RED = 1
    GREEN = 2


class Pair(NamedTuple):
    value: torch.Tensor
    steps: int


class Sum:
    def __init__(self, total: torch.Tensor):
        self.total = total

    def add(self, x: torch.Tensor):
        self.total = self.total + x


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        pass


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.randn(4, 4)

    @torch.jit.export
    def __getstate__(self):
        return (self.training, self.table)

    @torch.jit.export
    def __setstate__(self, state: tuple[bool, torch.Tensor]):
        self.training = state[0]
        self.table = state[1]

    def forward(self, x):
        return x @ self.table


def soften(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
    return functional.softplus(output)


class Language(nn.Module):
    """One of each form that the language has."""

    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleDict({"from": nn.Linear(4, 4), "a-b": nn.Linear(4, 4)})
        self.heads["a-b"].register_forward_hook(soften)
        self.choices = nn.ModuleList([nn.ReLU(), nn.Tanh()])
        self.restored = Restored()
        self.colour = Colour.GREEN
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x: torch.Tensor, steps: int, extra: dict[str, torch.Tensor]):
        if steps < 0:
            raise ValueError("größe")
        future = torch.jit.fork(self.heads["from"], x)
        with torch.no_grad():
            total = Sum(self.heads["a-b"](x))
        history = []
        for step in range(steps):
            if step == 5:
                break
            total.add(self.restored(x))
            history.append(total.total)
        chosen: Layer = self.choices[steps]
        y = chosen.forward(torch.cat(history))
        y = torch.sigmoid(y) if self.colour == Colour.RED else torch.erf(y)
        y[0] = 1.0
        self.calls += 1
        for value in extra.values():
            y = y * value
        return Pair(y + torch.jit.wait(future), steps), {"x": x}


class Marked(torch.Tensor):
    pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3))
        self.rnn = nn.LSTM(3, 4, 2, proj_size=2, bidirectional=True)
        self.cell = nn.GRUCell(3, 2)
        self.attention = nn.MultiheadAttention(4, 2, kdim=3)
        self.pair = nn.Bilinear(2, 3, 4)
        self.table = nn.Embedding(5, 2)


def checkpoints():
    base = torch.randn(4, 6)
    names = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float64 float8_e4m3fn "
    names += "float8_e5m2 complex64 complex128"
    dtypes = {name: (base.abs() * 9).to(getattr(torch, name)) for name in names.split()}
    checkpoint("dtypes.pt", dtypes | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)})
    views = {"base": base, "turned": base.t(), "window": base[1:3, ::2], "spread": base[0].expand(3, 6)}
    checkpoint("views.pt", views | {"tied": base.detach()}, views)
    checkpoint("views-stream.pt", views, _use_new_zipfile_serialization=False)
    checkpoint("views-stream-4.pt", views, _use_new_zipfile_serialization=False, pickle_protocol=4)
    torch.serialization.set_crc32_options(False)
    checkpoint("no-crc.pt", {"weight": base})
    torch.serialization.set_crc32_options(True)

    kinds = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
    quantized = {str(kind)[6:]: torch.quantize_per_tensor(torch.rand(3, 5), 0.2, 1, kind) for kind in kinds}
    scales, zeros = torch.rand(6) / 20 + 0.01, torch.arange(6)
    quantized["columns"] = torch.quantize_per_channel(base, scales, zeros, 1, torch.qint8)
    quantized["rows"] = torch.quantize_per_channel(base.t().contiguous(), scales, zeros / 2, 0, torch.quint8)
    checkpoint("quantized.pt", quantized)

    sparse = base * (base > 0.5)
    coo, csr, blocks = sparse.to_sparse(), sparse.to_sparse_csr(), sparse.to_sparse_bsc((2, 2))
    parts = {"coo.values": coo.values(), "coo.indices": coo.indices(), "csr.values": csr.values()}
    checkpoint("sparse.pt", {"coo": coo, "csr": csr, "bsc": blocks}, parts | {"bsc.values": blocks.values()})
    checkpoint("meta.pt", {"weight": torch.empty(3, 4, device="meta"), "bias": base[0]})
    noted, tagged = nn.Parameter(torch.randn(3)), torch.randn(2)
    noted.note = tagged.note = "kept"
    checkpoint("subclasses.pt", {"noted": noted, "tagged": tagged, "marked": base.as_subclass(Marked)})

    layer = nn.Linear(3, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    (layer(torch.ones(3)).sum() * 0).backward()
    optimizer.step()
    state = {"model": layer.state_dict(), "adam": optimizer.state_dict(), "loss": np.float32(0.5)}
    state |= {"history": np.arange(3.0), "seen": {1, 2}, (1, 2): torch.Size([3]), "on": torch.device("cpu")}
    checkpoint("training.pt", state, {"model.weight": layer.weight})
    (SAMPLES / "dumped.pkl").write_bytes(pickle.dumps({"weight": base}))

    model, net = cnn(), Net()
    torch.save(model, SAMPLES / "cnn-module.pt")
    record("cnn-module.pt", model.state_dict(), model, {"input": torch.randn(2, 3, 10, 9)})
    checkpoint("custom-module.pt", net, net.state_dict())


def scripts():
    model, image = cnn(), {"input": torch.randn(2, 3, 10, 9)}
    traced = torch.jit.trace(model, image["input"])
    script("cnn-traced.pt", traced, model, image)
    script("cnn-scripted.pt", torch.jit.script(model), model, image)
    script("cnn-frozen.pt", torch.jit.freeze(traced), model, image)
    script("cnn-lite.ptl", traced, model, image, lite=True)

    transformer = nn.Transformer(8, 2, 1, 1, 8).eval()
    sequences = {"src": torch.randn(5, 2, 8), "tgt": torch.randn(3, 2, 8)}
    traced = torch.jit.trace(transformer, tuple(sequences.values()), check_trace=False)
    script("transformer-traced.pt", traced, transformer, sequences)
    script("encoder-scripted.pt", torch.jit.script(transformer.encoder.layers[0]))

    tagger, tokens = Tagger().eval(), {"tokens": torch.randint(9, (5, 2))}
    with torch.backends.mkldnn.flags(enabled=False):
        script("lstm-scripted.pt", torch.jit.script(tagger), tagger, tokens)
    dynamic = quantization.quantize_dynamic(tagger, {nn.LSTM, nn.Linear})
    packed = {"head._packed_params._packed_params.weight": dynamic.head.weight()}
    script("lstm-dynamic.pt", torch.jit.script(dynamic), tagger, tokens, packed, cost=False)

    layers = nn.Conv2d(3, 4, 3, stride=2, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(100, 2)
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.get_default_qconfig("fbgemm")
    observed = quantization.prepare(model)
    observed(image["input"])
    static = quantization.convert(observed)
    script("int8.pt", torch.jit.script(static), model, image, {"1._packed_params.weight": static[1].weight()})
    constants = {"CONSTANTS.c0.weight": static[1].weight(), "CONSTANTS.c1.bias": static[4].bias()}
    script("int8-frozen.pt", torch.jit.freeze(torch.jit.script(static)), model, image, constants)

    x = {"x": torch.randn(2, 4, 5, 7)}
    script("shapes.pt", torch.jit.trace(Shapes(), x["x"]), Shapes(), x)
    language = Language().eval()
    script("language.pt", torch.jit.script(language), tensors={"restored.table": language.restored.table})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    SAMPLES.mkdir(exist_ok=True)
    checkpoints()
    scripts()
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in figures.items())
    (SAMPLES / "figures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
