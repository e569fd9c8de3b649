"""What llama.cpp's converter does to a Hugging Face checkpoint: names, row order, norms and padding."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator

from audit.diff.values.measuring import measure
from audit.diff.values.names import Key
from audit.diff.values.pairs import Pair, compare, compare_views, measured
from audit.diff.values.sides import Side, Weight
from audit.diff.values.source import Source
from audit.diff.values.views import Formula, Layout, View

_ARCHITECTURE = "general.architecture"
_MOST_BLOCKS = 256
_ROTARY = re.compile(r"blk\.\d+\.attn_([qk])\.(weight|bias)")
_VOCABULARY = ("token_embd.weight", "output.weight", "output.bias")
_ALWAYS_ROTARY = ("llama",)
_ALWAYS_PLUS_ONE = ("gemma", "gemma2", "gemma3")
"""For these the runtime counts on the conversion, so values that were copied as they are have changed."""
_TRIMMED = 0.01
"""The converter drops rows that the tokenizer has no token for, which are few."""


class Converter:
    """For a GGUF model, on the first side (0) or the second (1), and a model of another format."""

    def __init__(self, gguf: Side, side: int) -> None:
        from gguf.constants import MODEL_ARCH_NAMES
        from gguf.tensor_mapping import get_tensor_name_map

        self._side = side
        self._metadata = gguf.model.metadata
        self._architecture = self._metadata[_ARCHITECTURE]
        known = next((kind for kind, name in MODEL_ARCH_NAMES.items() if name == self._architecture), None)
        blocks = min(self._number("block_count"), _MOST_BLOCKS)
        try:
            self._names = get_tensor_name_map(known, blocks) if known else None
        except KeyError:
            # The package names some architectures whose tensors it does not list.
            self._names = None

    @classmethod
    def between(cls, before: Side, after: Side) -> Converter | None:
        sides = before, after
        found = [n for n, s in enumerate(sides) if s.model.format == "gguf"]
        if len(found) == 1 and _ARCHITECTURE in sides[found[0]].model.metadata:
            return cls(sides[found[0]], found[0])
        return None

    def _number(self, key: str) -> int:
        text = self._metadata.get(f"{self._architecture}.{key}", "")
        return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0

    def _translated(self, weight: Weight) -> Hashable:
        name = weight.name.replace("language_model.", "")
        spellings = (name, name.partition(".")[2], f"model.{name}", f"transformer.{name}")
        found = (self._names and self._names.get_name(s, (".weight", ".bias")) for s in spellings)
        return next(filter(None, found), None)

    def keys(self) -> tuple[Key, Key]:
        keys: list[Key] = [self._translated, self._translated]
        keys[self._side] = lambda weight: weight.name
        return keys[0], keys[1]

    def _ordered(self, theirs: View, ours: View) -> tuple[View, View]:
        return (theirs, ours) if self._side else (ours, theirs)

    def _rotary(self, source: Source, theirs: View, ours: View, which: str) -> Iterator[Pair]:
        """Transformers keeps the two halves of each head apart, and ggml interleaves them."""
        heads = (which == "k" and self._number("attention.head_count_kv")) or self._number(
            "attention.head_count"
        )
        rows, *rest = ours.shape
        if not heads or rows % (2 * heads):
            return
        half = rows // heads // 2
        halves, woven = theirs.reshaped((heads, 2, half, *rest)), ours.reshaped((heads, half, 2, *rest))
        if halves and woven:
            halves = halves.permuted([0, 2, 1, *range(3, len(halves.shape))])
            yield measured(source, Layout(*self._ordered(halves, woven)), "rotary-order")

    def _padded(self, source: Source, theirs: View, ours: View) -> Pair:
        rest = tuple(slice(0, size) for size in ours.shape[1:])
        fewer, more = sorted((theirs.shape[0], ours.shape[0]))
        common = (view.part((slice(0, fewer), *rest)) for view in self._ordered(theirs, ours))
        pair = compare_views(source, *common).also("padded")
        extra = (ours if ours.shape[0] == more else theirs).part((slice(fewer, more), *rest))
        trimmed = ours.shape[0] == fewer and more - fewer <= _TRIMMED * more
        if trimmed or not measure(source, extra, extra).norm:
            return pair
        return Pair(pair.before, pair.after, pair.before.count, None, False)

    def compare(self, source: Source, before: Weight, after: Weight) -> Pair:
        """For two tensors whose names correspond."""
        if not all(weight.readable and weight.count for weight in (before, after)):
            return compare(source, before, after)
        theirs, ours = self._ordered(View.of(before), View.of(after))
        name, found, required = ours.weight.name, list[Pair](), False
        if theirs.shape != ours.shape:
            if name in _VOCABULARY and theirs.shape[1:] == ours.shape[1:]:
                return self._padded(source, theirs, ours)
        elif rotary := _ROTARY.fullmatch(name):
            found += self._rotary(source, theirs, ours, rotary[1])
            required = self._architecture in _ALWAYS_ROTARY and "_proj." in theirs.weight.name
        elif name.endswith("norm.weight"):
            raised = theirs.through(Formula(shift=1.0, margin=2**-22))
            found.append(measured(source, Layout(*self._ordered(raised, ours)), "plus-one"))
            required = self._architecture in _ALWAYS_PLUS_ONE
        if found and (found[0].agrees or (required and theirs.weight.name != name)):
            return found[0]
        plain = compare(source, before, after)
        return min([plain, *found], key=lambda pair: (not pair.agrees, pair.relative))
