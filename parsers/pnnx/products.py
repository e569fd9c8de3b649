"""Shapes and cost of matrix products, and of the linear, recurrent and attention layers built from them."""

from __future__ import annotations

from collections.abc import Sequence

from parsers.model import Dim, Shape, Type
from parsers.pnnx.call import Call, Unknown, differ, known, product, put, shape_of, shown


def linear(call: Call) -> list[Type]:
    weight, shape = shape_of(call.tensor("weight"), 2), call.shape(1)
    result = call.like((*shape[:-1], weight[0]))
    call.fit(shape[-1], weight[1], "input features", "weight", result)
    return [result]


def linear_macs(call: Call, outputs: Sequence[Type]) -> int | None:
    return product((*shape_of(outputs[0]), shape_of(call.tensor("weight"), 2)[1]))


def embedding(call: Call) -> list[Type]:
    table = call.tensor("weight")
    return [Type(table.dtype, (*call.shape(), shape_of(table, 2)[1]))]


def matmul(first: int, call: Call) -> list[Type]:
    """The product of the input at `first` and the next."""
    left, right = shape_of(call.at(first), 1), shape_of(call.at(first + 1), 1)
    if differ(left[-1], right[-2:][0]):
        raise call.conflict(f"cannot multiply {shown(left)} by {shown(right)}")
    columns = right[-1:] if len(right) > 1 else ()
    return [call.like((*call.broadcast((left[:-2], right[:-2])), *left[-2:-1], *columns))]


def matmul_macs(first: int, call: Call, outputs: Sequence[Type]) -> int | None:
    return product((*shape_of(outputs[0]), shape_of(call.at(first), 1)[-1]))


def _subscripts(call: Call) -> tuple[dict[str, Dim], str]:
    """The size of each letter of an einsum, and the letters of its result."""
    terms, arrow, result = str(call.node.setting("equation")).partition("->")
    sizes: dict[str, Dim] = {}
    for position, term in enumerate(terms.split(",")):
        shape = shape_of(call.at(position))
        if not term.isalpha() or len(term) != len(shape):
            raise Unknown
        for letter, size in zip(term, shape, strict=True):
            (sizes[letter],) = call.broadcast(((sizes.get(letter, 1),), (size,)))
    if not arrow:
        result = "".join(sorted(letter for letter in sizes if terms.count(letter) == 1))
    if not set(result) <= set(sizes):
        raise Unknown
    return sizes, result


def einsum(call: Call) -> list[Type]:
    sizes, result = _subscripts(call)
    return [call.like(sizes[letter] for letter in result)]


def einsum_macs(call: Call, _outputs: Sequence[Type]) -> int | None:
    """The cost of three operands or more depends on the order in which they are taken."""
    if len(call.inputs) != 2:
        return 0 if len(call.inputs) < 2 else None
    return product(_subscripts(call)[0].values())


def _batch(call: Call, shape: Shape) -> tuple[Shape, Dim]:
    """The batch (one axis, or none) and the length of a sequence."""
    if len(shape) == 2:
        return (), shape[0]
    return ((shape[0],), shape[1]) if call.flag("batch_first") else ((shape[1],), shape[0])


def recurrent(call: Call) -> list[Type]:
    shape, hidden = call.shape(2), call.positive("hidden_size")
    width = call.integer("proj_size", 0) or hidden
    directions = 2 if call.flag("bidirectional") else 1
    states = (directions * call.positive("num_layers", 1), *_batch(call, shape)[0])
    results = [put(shape, -1, directions * width), (*states, width), (*states, hidden)]
    outputs = [call.like(result) for result in results]
    call.fit(shape[-1], call.positive("input_size"), "input features", "weight_ih_l0", *outputs)
    return outputs


def recurrent_macs(call: Call, _outputs: Sequence[Type]) -> int | None:
    """Each step of each sequence uses every element of every matrix once."""
    matrices = [weight.type for weight in call.node.weights if weight.name.startswith("weight_")]
    return product((*call.shape(2)[:-1], sum(product(shape_of(matrix)) or 0 for matrix in matrices)))


def _attended(call: Call) -> tuple[Shape, Shape, Shape]:
    """Query, key and value. One input stands for all three, and a second for key and value."""
    names = call.node.input_names
    given = [
        value for index, value in enumerate(call.inputs) if "mask" not in "".join(names[index : index + 1])
    ]
    if not given:
        raise Unknown
    query, key, value = (shape_of(given[min(index, len(given) - 1)], 2) for index in range(3))
    return query, key, value


def _key_length(call: Call, key: Shape) -> int | None:
    length = known(_batch(call, key)[1])
    return None if length is None else length + call.flag("add_bias_kv") + call.flag("add_zero_attn")


def multihead_attention(call: Call) -> list[Type]:
    query, key, value = _attended(call)
    width = call.positive("embed_dim")
    batch, length = _batch(call, query)
    outputs = [call.like(put(query, -1, width)), call.like((*batch, length, _key_length(call, key)))]
    for shape, setting, letter in ((query, "embed_dim", "q"), (key, "kdim", "k"), (value, "vdim", "v")):
        weight = "in_proj_weight" if call.node.weight("in_proj_weight") else f"{letter}_proj_weight"
        call.fit(shape[-1], call.positive(setting, width), "input features", weight, *outputs)
    return outputs


def multihead_attention_macs(call: Call, _outputs: Sequence[Type]) -> int | None:
    query, key, value = _attended(call)
    # Per unit of width: the query and output projections, the key's and the value's, then scores and mixing.
    terms = [
        product((2, *query)),
        product(key),
        product(value),
        product((2, *query[:-1], _key_length(call, key))),
    ]
    return None if None in terms else call.positive("embed_dim") * sum(term or 0 for term in terms)


def dot_product_attention(call: Call) -> list[Type]:
    query, key, value = (shape_of(call.at(position), 2) for position in range(3))
    if differ(query[-1], key[-1]):
        raise call.conflict(f"has queries of {query[-1]:,} features and keys of {key[-1]:,}")
    batch = query[:-2] if call.flag("enable_gqa") else call.broadcast((query[:-2], key[:-2], value[:-2]))
    return [call.like((*batch, query[-2], value[-1]))]


def dot_product_attention_macs(call: Call, outputs: Sequence[Type]) -> int | None:
    result, key = shape_of(outputs[0], 2), shape_of(call.at(1), 2)
    scores, mixing = product((*result[:-1], *key[-2:])), product((*result, key[-2]))
    return None if scores is None or mixing is None else scores + mixing
