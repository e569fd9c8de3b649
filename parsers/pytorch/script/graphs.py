"""Names the recorded nodes and values, binds their weights, and makes Graphs of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from parsers.model import Attribute, Graph, Node, Role, Trait, Value
from parsers.pytorch.aten.table import operator_for
from parsers.pytorch.ledger import Ledger
from parsers.pytorch.records import View
from parsers.pytorch.script.values import Block, Draft, Symbol
from parsers.pytorch.settings import as_setting
from parsers.pytorch.wording import Names, printable

CONSTANTS = "CONSTANTS"
_LEARNED = ("convolution", "linear", "recurrent", "attention")


def _is_idle(draft: Draft) -> bool:
    """A branch on a stored setting in which nothing happens."""
    reads = any(isinstance(argument, Symbol) for argument in draft.arguments.values())
    return (
        draft.op == "prim::If" and not reads and not draft.outputs and not any(b.drafts for b in draft.blocks)
    )


def _drafts(block: Block) -> Iterator[Draft]:
    for draft in block.drafts:
        if not _is_idle(draft):
            yield draft
            for inner in draft.blocks:
                yield from _drafts(inner)


def _role(op: str, use: str, view: View) -> Role | None:
    """What its use says of a tensor whose name says nothing, as in a frozen module."""
    if "bias" in use:
        return "bias"
    if use.startswith("running_"):
        return "state"
    learned = operator_for(op).category in _LEARNED and use.startswith(("w", "params", "mat2", "other"))
    return "weight" if len(view.shape) > 1 and (learned or "weight" in use) else None


class _Namer:
    def __init__(self, ledger: Ledger, main: Block) -> None:
        self.ledger = ledger
        self.nodes = Names()
        self.values = Names()
        self.paths = {draft: self._path(draft) for draft in _drafts(main)}
        self.sharing = Counter(self.paths.values())
        for symbol in (*main.inputs, *main.outputs):
            symbol.name = self.values.claim(printable(symbol.name))

    def _path(self, draft: Draft) -> str:
        path = self.ledger.paths.get(draft.module, "") if draft.module else ""
        if path:
            return path
        # Early traces hold all nodes in the root, and only their weights tell where they came from.
        names = (self.ledger.tensor(v).name for v in draft.arguments.values() if isinstance(v, View))
        return next((name.rpartition(".")[0] for name in names if not name.startswith(CONSTANTS)), "")

    def _name(self, draft: Draft) -> str:
        path, op = self.paths[draft], printable(draft.op.partition("::")[2])
        return self.nodes.claim(op if not path else path if self.sharing[path] == 1 else f"{path}/{op}")

    def _node(self, draft: Draft, ruled_out: bool) -> Node:
        name, op = self._name(draft), printable(draft.op)
        for index, symbol in enumerate(draft.outputs):
            symbol.name = symbol.name or self.values.claim(f"{name}:{index}" if index else name)
        inputs, weights, attributes = {}, [], []
        for use, argument in draft.arguments.items():
            if isinstance(argument, Symbol):
                inputs[use] = argument.name
            elif isinstance(argument, View):
                weights.append(self.ledger.bind(argument, use, name, _role(op, use, argument)))
            else:
                attributes.append(Attribute(use, as_setting(argument)))
        arms = [block for block in draft.blocks if block.drafts or block.outputs]
        return Node(
            name,
            op,
            tuple(inputs.values()),
            tuple(symbol.name for symbol in draft.outputs),
            tuple(attributes),
            tuple(weights),
            tuple(self._subgraph(block, name, ruled_out or block.ruled_out) for block in arms),
            operator=operator_for(op),
            traits=draft.traits & ~(Trait.TRAINING | Trait.DEBUG) if ruled_out else draft.traits,
            input_names=tuple(inputs),
        )

    def _subgraph(self, block: Block, owner: str, ruled_out: bool) -> Graph:
        for index, symbol in enumerate(block.inputs):
            symbol.name = self.values.claim(f"{owner}/carried_{index - 1}" if index else f"{owner}/iteration")
        return self.graph(block, ruled_out)

    def graph(self, block: Block, ruled_out: bool = False, partial: bool = False) -> Graph:
        nodes = tuple(self._node(draft, ruled_out) for draft in block.drafts if draft in self.paths)
        inputs = tuple(Value(symbol.name, symbol.type) for symbol in block.inputs)
        outputs = tuple(Value(symbol.name) for symbol in block.outputs)
        return Graph(printable(block.name), nodes, inputs, outputs, partial=partial)


def to_graph(main: Block, ledger: Ledger, partial: bool) -> Graph:
    return _Namer(ledger, main).graph(main, partial=partial)
