"""Builds torch's files without torch, so that tests can say exactly what is wrong in them."""

import io
import json
import shutil
import struct
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).parent / "samples"
MAGIC = 0x1950A86A20F9469CFC6C


@dataclass(frozen=True)
class Raw:
    """Pickle opcodes, written as they are."""

    opcodes: bytes


def opcodes(value):
    match value:
        case Raw():
            return value.opcodes
        case None:
            return b"N"
        case bool():
            return b"\x88" if value else b"\x89"
        case int():
            length = value.bit_length() // 8 + 1
            return b"\x8a" + bytes([length]) + value.to_bytes(length, "little", signed=True)
        case float():
            return b"G" + struct.pack(">d", value)
        case str():
            encoded = value.encode(errors="surrogatepass")
            return b"X" + struct.pack("<I", len(encoded)) + encoded
        case bytes():
            return b"U" + bytes([len(value)]) + value
        case tuple():
            return b"(" + b"".join(map(opcodes, value)) + b"t"
        case list():
            return b"](" + b"".join(map(opcodes, value)) + b"e"
    return b"}(" + b"".join(opcodes(key) + opcodes(member) for key, member in value.items()) + b"u"


def dumps(value):
    return b"\x80\x02" + opcodes(value) + b"."


def name(dotted):
    module, _, last = dotted.rpartition(".")
    return Raw(f"c{module}\n{last}\n".encode())


def call(dotted, *args):
    return Raw(name(dotted).opcodes + opcodes(args) + b"R")


def instance(dotted, state):
    return Raw(name(dotted).opcodes + b")\x81" + opcodes(state) + b"b")


def persistent(identity):
    return Raw(opcodes(identity) + b"Q")


def row_major(shape):
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def storage(key, count, *view, kind="Float"):
    return persistent(("storage", name(f"torch.{kind}Storage"), key, "cuda:0", count, *view))


def tensor(stored, shape, offset=0, strides=None):
    strides = row_major(shape) if strides is None else strides
    return call("torch._utils._rebuild_tensor_v2", stored, offset, shape, strides, False, {})


def floats(count):
    """The numbers from 1 to `count`."""
    return np.arange(1, count + 1, dtype="<f4").tobytes()


class Weights:
    """Hands out tensors, and keeps their records."""

    def __init__(self, folder="data"):
        self.folder = folder
        self.records = {}

    def __call__(self, *shape):
        key, count = str(len(self.records)), int(np.prod(shape))
        self.records[f"{self.folder}/{key}"] = floats(count)
        return tensor(storage(key, count), shape)


def zipped(records, top="archive/", compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for record, data in records.items():
            if data is not None:
                archive.writestr(top + record, data)
    return buffer.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {record.partition("/")[2]: archive.read(record) for record in archive.namelist()}


def checkpoint(value, records=None, **options):
    return zipped({"data.pkl": dumps(value), "version": "3\n"} | (records or {}), **options)


def stream(value, storages):
    """`storages` maps each key to its float32 data."""
    head = b"".join(map(dumps, (MAGIC, 1001, {"little_endian": True}, value, list(storages))))
    return head + b"".join(struct.pack("<q", len(data) // 4) + data for data in storages.values())


def tar_checkpoint():
    """`fc.weight`, 2 x 3, holds 1 to 6. `fc.bias` holds 8 and 9, through a view of the same storage."""
    cls = name("torch.FloatTensor")
    members = {
        "sys_info": dumps({"little_endian": True}),
        "pickle": dumps({"fc.weight": persistent("20"), "fc.bias": persistent("21")}),
        "tensors": dumps(2)
        + dumps((20, 10, cls))
        + struct.pack("<i4x5q", 2, 2, 3, 3, 1, 0)
        + dumps((21, 11, cls))
        + struct.pack("<i4x3q", 1, 2, 1, 1),
        "storages": dumps(1)
        + dumps((10, "cpu", name("torch.FloatStorage")))
        + struct.pack("<q", 9)
        + floats(9)
        + dumps([(11, 10, 6, 3)]),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for member, data in members.items():
            info = tarfile.TarInfo(member)
            info.size, info.mtime = len(data), 0.5
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def layer(cls, parameters=None, modules=None, **settings):
    """A pickled module of torch.nn, such as `linear.Linear`."""
    state = {"training": False, "_parameters": parameters or {}, "_buffers": {}, "_modules": modules or {}}
    return instance(f"torch.nn.modules.{cls}", state | settings)


def script(body, arguments="x: Tensor", more="", records=None, **shapes):
    """An archive of one module, whose `forward` has this body and whose parameters have these shapes."""
    weights = Weights()
    parts = script_records(body, {key: weights(*shape) for key, shape in shapes.items()}, arguments, more)
    return zipped(weights.records | parts | (records or {}))


def script_records(body, parameters, arguments="x: Tensor", more=""):
    """All of its records but the weights."""
    state = {"training": False} | parameters
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    code = f"class Net(Module):\n  __parameters__ = {json.dumps(list(parameters))}\n"
    code += f"  def forward(self, {arguments}):\n{lines}{more}"
    parts = {"data.pkl": dumps(instance("__torch__.Net", state)), "code/__torch__.py": code}
    return parts | {"constants.pkl": dumps(()), "version": "3\n"}


def legacy_records(wrappers=False):
    """A `model.json` archive. With `wrappers`, its attributes are in the form of PyTorch 1.1."""

    def entry(key, *shape):
        sizes = {"dims": list(map(str, shape)), "strides": list(map(str, row_major(shape)))} if shape else {}
        return sizes | {"offset": "0", "dataType": "FLOAT", "data": {"key": f"tensors/{key}"}}

    fc = {"name": "fc", "parameters": [{"name": "weight", "tensorId": "0"}]}
    attributes = [{"name": "shift", "type": "Tensor", "id": "0"}, {"name": "size", "id": "1"}]
    main = {"submodules": [fc], "attributes": attributes, "torchscriptArena": {"key": "code/net.py"}}
    document = {"protoVersion": "5", "mainModule": main, "tensors": [entry(0, 4, 3), entry(1, 4), entry(2)]}
    if wrappers:
        values = (instance("__main__.TensorID", 1), instance("__main__.IntList", [-1, 2]))
    else:
        values = (
            call("torch.jit._pickle.build_tensor_from_id", 1),
            call("torch.jit._pickle.build_intlist", [-1, 2]),
        )
    code = (
        "op_version_set = 1\ndef forward(self,\n    x: Tensor) -> Tensor:\n"
        "  y = torch.addmm(self.shift, x, torch.t(self.fc.weight), beta=1, alpha=1)\n"
        "  return torch.view(torch.mul(y, CONSTANTS.c2), self.size)\n"
    )
    return {
        "version": "1\n",
        "code/net.py": code,
        "attributes.pkl": dumps(values),
        **{f"tensors/{key}": floats(count) for key, count in enumerate((12, 4, 1))},
        "model.json": json.dumps(document),
    }


def written(folder, data):
    (folder / "model.pt").write_bytes(data)
    return folder


def sample(folder, file):
    shutil.copyfile(SAMPLES / file, folder / file)
    return folder
