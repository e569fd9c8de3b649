"""Bounds on what an untrusted model may ask for. Each is set well above what real models need."""

MAX_FILES = 10_000
"""Files in one upload or archive."""

MAX_NODES = 2_000_000
"""Nodes in one model, subgraphs and inlined calls included."""

MAX_TENSORS = 1_000_000

MAX_DEPTH = 64
"""Subgraphs, containers or calls inside one another."""

MAX_RANK = 32

MAX_STRUCTURE_BYTES = 512 * 2**20
"""The part of a model that is not weights, and so is held in memory: a graph, a header, a pickle."""

MAX_ARCHIVE_DEPTH = 2
"""Archives inside one another."""

MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 2**30
"""Compressed data may unpack to the allowance plus MAX_EXPANSION times its own size."""

VIEW_ALLOWANCE = 2**28
"""Elements that a strided view may have beyond those that are stored: a stride of 0 repeats them."""


class LimitExceeded(Exception):
    """The model is past a stated limit."""


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitExceeded(f"Too many {what}: {amount:,}, and the limit is {limit:,}.")
