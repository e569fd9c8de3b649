"""Why a weights file has the wrong length, where its bytes show that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from parsers.ncnn.blobs import Blob
from parsers.ncnn.placement import (
    TAG_BYTES,
    TAGS,
    Place,
    Slot,
    Source,
    end_of,
    first_stray,
    size_as,
    walk,
    walk_back,
)
from parsers.phrases import count_of

_SAME_EXPORT = "Take both files from the same export."
_DOWNLOAD_BLOCK = 512
_SIXTEEN_BIT = ("float16", "bfloat16")


class Diagnosis(NamedTuple):
    lost: int | None
    """The first slot that is read from the wrong place, or at the wrong length."""
    trusted: int
    """The number of slots, from the first, whose bytes are surely their own: a later tag is in its place."""
    hint: str | None = None


def diagnose(source: Source, slots: Sequence[Slot], places: Sequence[Place]) -> Diagnosis:
    """For a walk that does not end with the file."""
    if precision := _precision(source, slots):
        return precision
    stray = first_stray(source, places)
    short = end_of(places) > source.size
    back = walk_back(source, slots)
    if stray is not None:
        return _lost(source, slots, places, stray, back)
    if short:
        return _short(source, slots, places, back)
    resumes = min((index for index in back if slots[index].tagged), default=None)
    if resumes is not None and source.read(0, 64) != source.read(end_of(places), 64):
        return _lost(source, slots, places, resumes, back)
    trusted = len(places) if source.has_tag(end_of(places)) else _last_tag(places, len(places)) or 0
    return Diagnosis(None, trusted, _surplus(source, slots, places))


def _last_tag(places: Sequence[Place], before: int) -> int | None:
    return next((index for index in reversed(range(before)) if places[index].tag is not None), None)


def _short(source: Source, slots: Sequence[Slot], places: Sequence[Place], back: dict[int, int]) -> Diagnosis:
    """Every tag was in its place, so a cut explains the file, unless its end holds the last layers."""
    failed, last = len(places) - 1, _last_tag(places, len(places))
    if sum(slots[index].tagged for index in back) > 1 and (absent := _absent(slots, places, failed, back)):
        return absent
    if (
        places[failed].offset == source.size
        and source.size % _DOWNLOAD_BLOCK
        and _starts_layer(slots, failed)
    ):
        return Diagnosis(
            None,
            failed,
            f"The file ends exactly where {slots[failed].layer_name} should start. Unless it was cut at that "
            "very byte, a layer was added to the end of the graph after the weights were saved. "
            f"{_SAME_EXPORT}",
        )
    return Diagnosis(None, last or 0)


def _starts_layer(slots: Sequence[Slot], index: int) -> bool:
    return index == 0 or slots[index - 1].layer != slots[index].layer


def _lost(
    source: Source, slots: Sequence[Slot], places: Sequence[Place], stray: int, back: dict[int, int]
) -> Diagnosis:
    if absent := _absent(slots, places, stray, back):
        return absent
    resumes = min((index for index in back if slots[index].tagged), default=len(slots))
    lost = min(stray, resumes)
    last = _last_tag(places, lost)
    trusted = last or 0
    if resumes > stray or (gap := back[lost] - places[lost].offset) % 4:
        return Diagnosis(lost, trusted)
    name, rest = slots[lost].layer_name, "From there on, the graph fits the file exactly."
    if last is not None and (stored := _other_precision(slots[last].blob, places[last], gap)):
        found = f"is tagged as {places[last].dtype}, but has the length of {stored} data"
        return Diagnosis(last, last, f"{_capital(slots[last].title)} {found}. Export the model again.")
    if gap < 0:
        found = f"The file holds {-gap:,} bytes fewer in front of {name} than the graph reads there"
        return Diagnosis(
            lost, trusted, f"{found}: a layer's sizes differ between the two. {rest} {_SAME_EXPORT}"
        )
    found = f"The file holds {gap:,} bytes more in front of {name} than the graph reads there"
    channels = 0 if last is None else slots[last].blob.shape[0]
    skipped = (places[index].offset for index in range(trusted + (last is not None), lost + 1))
    # Layers that work on each channel store one, two or four float32 values for it.
    if gap in (4 * channels, 8 * channels, 16 * channels, 24 * channels) or any(map(source.has_tag, skipped)):
        cause = "probably a layer was removed from the graph, and its weights were not"
    else:
        cause = "a layer was removed from the graph, or its sizes were lowered"
    return Diagnosis(lost, trusted, f"{found}: {cause}. {rest} {_SAME_EXPORT}")


def _absent(
    slots: Sequence[Slot], places: Sequence[Place], stray: int, back: dict[int, int]
) -> Diagnosis | None:
    """The run of blobs without which the front of the file and its end would meet exactly."""
    front = {places[index].offset: index for index in range(stray + 1)}
    runs = [(front[start], index) for index, start in back.items() if front.get(start, index) < index]
    if not runs:
        return None
    whole = [run for run in runs if _starts_layer(slots, run[0]) and _starts_layer(slots, run[1])]
    first, stop = min(whole or runs, key=lambda run: (run[1] - run[0], run[0]))
    layers = list(dict.fromkeys((slot.layer, slot.layer_name) for slot in slots[first:stop]))
    if whole:
        lacking = layers[0][1] if len(layers) == 1 else f"the {len(layers):,} layers from {layers[0][1]} on"
        cause = "a layer was added to the graph"
    elif stop - first == 1:
        lacking, cause = slots[first].title, "that setting was changed in the graph"
    else:
        return None
    hint = (
        f"Without {lacking}, the graph fits the file exactly: probably {cause} after the weights were saved."
    )
    return Diagnosis(first, min(first, min(run[0] for run in runs)), f"{hint} {_SAME_EXPORT}")


def _other_precision(blob: Blob, place: Place, gap: int) -> str | None:
    other = "float16" if place.dtype == "float32" else "float32" if place.dtype in _SIXTEEN_BIT else None
    return other if other and size_as(blob, other) == place.size + gap else None


def _retagged(tagged: str, stored: str) -> Callable[[Blob, str], int]:
    return lambda blob, dtype: size_as(blob, stored if dtype == tagged else dtype)


def _untagged_as_float16(blob: Blob, dtype: str) -> int:
    if blob.stored != "float32":
        return size_as(blob, dtype)
    return size_as(blob._replace(stored="tagged"), "float16") - TAG_BYTES


def _all_float16(blob: Blob, dtype: str) -> int:
    return _untagged_as_float16(blob, "float16" if dtype == "float32" else dtype)


_PRECISIONS = (
    (_retagged("float32", "float16"), "its weights are float16 although their tags say float32"),
    (_retagged("float16", "float32"), "its weights are float32 although their tags say float16"),
    (
        _untagged_as_float16,
        "its biases and other untagged blobs are float16, where ncnn always reads float32",
    ),
    (_all_float16, "all its values are float16 although the tags, and the format, say float32"),
)


def _precision(source: Source, slots: Sequence[Slot]) -> Diagnosis | None:
    """Whether the file fits exactly once its values are taken at another width than it declares."""
    for size_of, cause in _PRECISIONS:
        places = walk(source, slots, size_of)
        tags = [index for index, slot in enumerate(slots[: len(places)]) if slot.tagged]
        if len(places) < len(slots) or end_of(places) != source.size:
            continue
        sizes = (
            size_as(slot.blob, place.dtype) != place.size for slot, place in zip(slots, places, strict=True)
        )
        lost = next(index for index, differs in enumerate(sizes) if differs)
        # Only a tag that is found at its new place tells this from a cut at the same length.
        borne_out = any(index > lost and source.has_tag(places[index].offset) for index in tags)
        if all(places[index].tag in TAGS for index in tags) and (
            borne_out or _looks_so(source, slots, places, lost)
        ):
            return Diagnosis(
                lost, lost, f"The file fits the graph exactly if {cause}. Export the model again."
            )
    if _is_halved(source, slots):
        cause = "The file is exactly half the size of the float32 weights, with tags of two bytes"
        return Diagnosis(
            0, 0, f"{cause}: it was converted to float16 as one array. Use ncnnoptimize for that."
        )
    return None


def _looks_so(source: Source, slots: Sequence[Slot], places: Sequence[Place], index: int) -> bool:
    """Whether a blob's values have the width that its place implies.

    Bit 14 of a float16 is set only from 2.0 up, which is rare in weights. In a float32 it is random.
    """
    blob, place = slots[index].blob, places[index]
    data = source.read(place.offset + TAG_BYTES * slots[index].tagged, min(place.size - TAG_BYTES, 4096))
    high = data[1::4]
    share = sum(byte >> 6 & 1 for byte in high) / max(1, len(high))
    narrow = place.size < size_as(blob, place.dtype)
    return len(high) >= 24 and (share < 0.05 and len(set(high)) > 4 if narrow else share > 0.25)


def _is_halved(source: Source, slots: Sequence[Slot]) -> bool:
    offset, tags = 0, []
    for slot in slots:
        if slot.tagged:
            tags.append(offset)
        offset += size_as(slot.blob, "float32") // 2
    words = (source.word(offset) for offset in tags)
    return offset == source.size and bool(tags) and all(word and not word & 0xFFFF for word in words)


def _surplus(source: Source, slots: Sequence[Slot], places: Sequence[Place]) -> str | None:
    """Every blob fitted, and bytes are left."""
    end = end_of(places)
    surplus = source.size - end
    if surplus % 4 or not source.read(end, 4096).strip(b"\0"):
        return None
    if source.has_tag(end):
        cause = "probably a layer was removed from the end of the graph, and its weights were not"
        return f"The surplus starts with the tag of a weight: {cause}. {_SAME_EXPORT}"
    if not slots:
        return None
    last = [
        (slot.blob, place) for slot, place in zip(slots, places, strict=True) if slot.layer == slots[-1].layer
    ]
    weight, place = last[0]
    if weight.use != "weight" or place.dtype not in ("float32", *_SIXTEEN_BIT):
        return None
    outputs = weight.shape[0]
    per_output = weight.elements // outputs * (4 if place.dtype == "float32" else 2)
    per_output += 4 * sum(blob.shape == (outputs,) for blob, _ in last[1:])
    if surplus % per_output:
        return None
    found = (
        f"{slots[-1].layer_name} had {count_of(outputs + surplus // per_output, 'output')}, not {outputs:,}"
    )
    return (
        f"The file would fit exactly if {found}: it may be from another version of the model. {_SAME_EXPORT}"
    )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
