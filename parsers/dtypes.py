"""Element types, under their numpy and ml_dtypes names."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal["float", "int", "bool", "complex", "string"]


class DType(NamedTuple):
    bits: int
    kind: Kind
    native: bool = True
    """Whether numpy knows the type without ml_dtypes."""


_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

DTYPES: dict[str, DType] = {
    "bool": DType(8, "bool"),
    "string": DType(0, "string"),
    **{f"{sign}int{bits}": DType(bits, "int") for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"{sign}int{bits}": DType(bits, "int", native=False) for sign in ("", "u") for bits in (2, 4)},
    **{f"float{bits}": DType(bits, "float") for bits in (16, 32, 64)},
    "bfloat16": DType(16, "float", native=False),
    **{f"float8_{name}": DType(8, "float", native=False) for name in _FLOAT8},
    "float6_e2m3fn": DType(6, "float", native=False),
    "float6_e3m2fn": DType(6, "float", native=False),
    "float4_e2m1fn": DType(4, "float", native=False),
    "complex32": DType(32, "complex", native=False),
    "complex64": DType(64, "complex"),
    "complex128": DType(128, "complex"),
}


def bytes_for(dtype: str, count: int) -> int:
    """Bytes that `count` elements take. Types under 8 bits are packed into one stream, lowest bits first."""
    return (count * DTYPES[dtype].bits + 7) // 8
