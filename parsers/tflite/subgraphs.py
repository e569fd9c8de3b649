"""One subgraph: its tensors as named values, and its operators as nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from parsers.containers.flatbuffer import Table
from parsers.dialects.tensorflow.call import Op
from parsers.limits import MAX_RANK
from parsers.model import Attribute, Graph, Node, Tensor, Trait, Value, unnamed
from parsers.problems import Names, Problem, RuleId
from parsers.tflite.container import Container
from parsers.tflite.operators import FORWARDING, STOCK_CUSTOM, op_of, operator_of, role_of
from parsers.tflite.scales import parameter_indices
from parsers.tflite.schema import OperatorCode, dtype_of, options_of
from parsers.tflite.storage import Record, Storage

_OMITTED = -1
_SCALING = ("convolution", "linear", "recurrent", "pooling", "activation", "normalization", "quantization")
_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV", "MEAN", "SUM", "SQUARED_DIFFERENCE", "RSQRT", "CONCATENATION")
_OF_ANY_COST = ("IF", "WHILE", "CALL", "STABLEHLO_COMPOSITE", "STABLEHLO_WHILE", "STABLEHLO_CASE")
_TRAITS = {"NumericVerify": Trait.DEBUG, "FAKE_QUANT": Trait.TRAINING}


class Step(NamedTuple):
    node: Node
    op: Op
    inputs: Sequence[Record | None]
    outputs: Sequence[Record | None]
    code: OperatorCode


class Subgraph:
    def __init__(self, table: Table, container: Container, node_names: Names) -> None:
        self._container, self._node_names = container, node_names
        self.name = table.text(4)
        self.records = [self._record(tensor, index) for index, tensor in enumerate(table.tables(0))]
        ports = [self._records(table, slot) for slot in (1, 2)]
        self.inputs, self.outputs = ([record for record in side if record] for side in ports)
        self.arity = len(ports[0]), len(ports[1])
        names = Names()
        # The runtime needs no names, so they may repeat. Those that callers see stay as they are.
        for record in dict.fromkeys(filter(None, (*self.inputs, *self.outputs, *self.records))):
            record.name = names.claim(record.name)
        self.steps = [step for at, op in enumerate(table.tables(3)) if (step := self._step(op, at))]
        self._sources: dict[Record, Record] = {}
        """For the results of forwarding operators, the value that they started from."""
        for step in self.steps:
            self._note_uses(step)

    def _record(self, table: Table, index: int) -> Record | None:
        """None if it is damaged."""
        container = self._container
        errors = container.buffer.errors
        name, shape = table.text(3) or f"tensor_{index}", table.numbers(0, "i")
        record = Record(table, name, dtype_of(table), shape, container.data_of(table))
        if len(shape) > MAX_RANK or (record.span and min(shape, default=0) < 0):
            container.fail(f"the tensor at byte {table.start:,} has impossible sizes", table)
        return record if table and container.buffer.errors == errors else None

    def _at(self, index: int, holder: Table) -> Record | None:
        is_valid = index != _OMITTED and self._container.has_index("tensor", index, len(self.records), holder)
        return self.records[index] if is_valid else None

    def _records(self, table: Table, slot: int) -> list[Record | None]:
        return [self._at(index, table) for index in table.numbers(slot, "i")]

    def _step(self, table: Table, position: int) -> Step | None:
        container, index = self._container, table.number(0, "I")
        if not table or not container.has_index("operator code", index, len(container.codes), table):
            return None
        code, inputs, outputs = container.codes[index], self._records(table, 1), self._records(table, 2)
        self._records(table, 8)
        if (offset := table.number(9, "Q")) > 1:
            container.outside(container.file, offset, table.number(10, "Q"))
        attributes = (*options_of(table), Attribute("version", code.version, code.version == 1))
        is_known = code.is_builtin or code.name in STOCK_CUSTOM
        traits = _TRAITS.get(code.name, Trait.NONE) if is_known else Trait.UNKNOWN | Trait.EFFECT
        # A fused operator's result has the names of all its parts, of which the first is the last to run.
        name = outputs[0].name.partition(";")[0] if outputs and outputs[0] else ""
        node = Node(
            self._node_names.claim(name or unnamed(code.name, position)),
            code.name,
            tuple(record.name if record else "" for record in inputs),
            tuple(record.name if record else "" for record in outputs),
            attributes=attributes,
            traits=traits | (Trait.EFFECT if not outputs or code.name in _OF_ANY_COST else Trait.NONE),
            fused=tuple(
                a.label for a in attributes if a.name == "fused_activation_function" and a.value and a.label
            ),
            offset=table.start,
        )
        return Step(node, op_of(node, is_known), inputs, outputs, code)

    def _note_uses(self, step: Step) -> None:
        node, op, inputs, outputs, _ = step
        for used in filter(None, (*inputs, *outputs)):
            used.node = used.node or node.name
            used.is_computed_with |= op.category in _SCALING or node.op in _ARITHMETIC
        if node.op == "CONV_2D" and [each and each.dtype for each in inputs[:2]] == ["int8", "int8"]:
            for kernel in filter(None, inputs[1:2]):
                kernel.is_symmetric = True
        for position, record in enumerate(inputs):
            if record is None:
                continue
            source = self._sources.get(record, record)
            if node.op in FORWARDING and position == 0:
                self._sources |= dict.fromkeys(filter(None, outputs), source)
            elif source.role == "constant":
                is_real = "float" in record.dtype or record.table.table(4).has(2)
                source.role = role_of(op, position, is_real and len(record.shape) > 1)
                if source.span and (source.role != "constant" or source is not record):
                    source.node = node.name

    def calls(self) -> Iterator[tuple[Node, str, int]]:
        """Each option that names a subgraph, with its node."""
        for node, *_ in self.steps:
            for option in node.attributes:
                if "subgraph" in option.name or option.name == "called_computations":
                    indices = option.value if isinstance(option.value, tuple) else (option.value,)
                    yield from ((node, option.name, index) for index in indices if isinstance(index, int))

    def _constants(self, storage: Storage) -> dict[Record, Tensor]:
        blockwise = {}
        for record in filter(None, self.records):
            if record.span and (indices := parameter_indices(record.table.table(4))):
                parameters = [self._at(index, record.table) for index in indices]
                blockwise[record] = [each for each in parameters if each and each.span]
                for parameter in blockwise[record]:
                    parameter.role, parameter.node = "scale", record.node
                if len(blockwise[record]) < len(indices):
                    message = f"The scales or zero points of {record.name} are not constants."
                    self._container.note(
                        Problem(RuleId.BAD_SCALE, message, node=record.node, tensor=record.name)
                    )
                    del blockwise[record]
        constants = {}
        for record in filter(None, self.records):
            if record.span:
                constants[record] = storage.constant(record, record.span)
            else:
                storage.check_activation(record)
        for record, parts in blockwise.items():
            storage.join_blocks(record, constants[record], *(constants[part] for part in parts))
        return constants

    def _given_without_data(self) -> Iterator[Record]:
        """States, empty tensors and the scratch space of custom operators need none. A weight does."""
        made = {*self.inputs, *(record for step in self.steps for record in step.outputs)}
        for node, _, inputs, *_ in self.steps:
            for position, record in enumerate(inputs):
                if record is None or record.span or record in made:
                    continue
                is_ignored = (node.op, position) == ("RESHAPE", 1) and len(record.shape) != 1
                is_empty = 0 in record.shape or record.table.number(5, "?")
                if not (is_ignored or is_empty or Trait.UNKNOWN in node.traits):
                    if record.role == "constant":
                        continue
                    message = (
                        f"{node.name} reads {record.name}, which has no data and which no operator produces."
                    )
                    self._container.note(
                        Problem(RuleId.UNDEFINED_INPUT, message, node=node.name, tensor=record.name)
                    )
                made.add(record)
                yield record

    def graph(self, name: str, storage: Storage) -> Graph:
        constants = self._constants(storage)
        nodes = []
        for node, op, inputs, *_ in self.steps:
            sources = {at: self._sources.get(record, record) for at, record in enumerate(inputs) if record}
            stored = {at: constants[source].name for at, source in sources.items() if source in constants}
            nodes.append(replace(node, operator=operator_of(op, stored, node.op in _OF_ANY_COST)))
        results = dict.fromkeys(record for step in self.steps for record in step.outputs if record)
        return Graph(
            name,
            tuple(nodes),
            tuple(Value(record.name, record.type) for record in self.inputs),
            tuple(Value(record.name, record.type) for record in self.outputs),
            (
                *(Value(r.name, r.type, tensor) for r, tensor in constants.items() if r.role != "scale"),
                *(Value(record.name, record.type) for record in self._given_without_data()),
            ),
            # The runtime works out the shapes of results anew.
            tuple(Value(record.name, record.type, advisory=True) for record in results),
            ordered=True,
        )
