"""Checkpoints that are pickles followed by their storages, and pickles of tensors with no container."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from parsers.containers.cursor import Cursor, Truncated
from parsers.containers.pickles import Persistent, interpret_next
from parsers.model import Model
from parsers.phrases import listed
from parsers.problems import Malformed, Problem, RuleId
from parsers.pytorch.allowed import Inspector
from parsers.pytorch.checkpoints import checkpoint, with_problems
from parsers.pytorch.ledger import Blob, Ledger
from parsers.pytorch.rebuilding import Storages
from parsers.pytorch.records import Storage
from parsers.pytorch.unpickler import Unpickler
from parsers.upload import File

_PROTOCOL = 1001
_COUNT_BYTES = 8


class PickleCursor(Cursor):
    """Reads pickles and plain numbers in turn from a part of a file. Every pickle is inspected."""

    def __init__(self, file: File, inspector: Inspector, start: int = 0, end: int | None = None) -> None:
        super().__init__(file, start, end)
        self.last: object = None
        """What the latest pickle held, up to its error if it had one."""
        self._inspector = inspector

    def pickle(self, place: str, persistent: Persistent | None = None) -> object:
        start, path, self.place = self.offset, self.file.path, place
        result = interpret_next(self, lambda: Unpickler(persistent or Storages()))
        self._inspector.inspect(result, path, start)
        self.last = result.value
        if isinstance(result.error, Truncated):
            raise Truncated(f"{path} is truncated at byte {self.end:,}, in {place}.", self.end)
        if result.error:
            at = start + (result.error.offset or 0)
            raise Malformed(f"{path} cannot be read at byte {at:,}, in {place}: {result.error}.", at)
        return result.value


def _in_stored_order(cursor: PickleCursor, storages: Storages) -> list[Storage]:
    start = cursor.offset
    keys = cursor.pickle("the list of storages")
    if not isinstance(keys, list):
        raise Malformed(f"{cursor.file.path} has no list of storages after its object.", start)
    names = [key if isinstance(key, str) else "" for key in keys]
    if len(set(names)) < len(names) or not storages.declared.keys() >= set(names):
        raise Malformed(f"{cursor.file.path} lists a storage twice, or one that no tensor declares.", start)
    return [storages.declared[name] for name in names]


class _Layout:
    """Where each storage should be, and how far the file agrees."""

    def __init__(self, file: File, start: int, order: list[Storage]) -> None:
        self.file = file
        self.blobs: dict[str, Blob] = {}
        self.miscounted: tuple[Storage, int] | None = None
        """The first storage whose stored count is not the declared one, with that count."""
        self.end = start
        for storage in order:
            prefix = b"" if self.miscounted else file.read(self.end, _COUNT_BYTES)
            found = int.from_bytes(prefix, "little", signed=True)
            if len(prefix) == _COUNT_BYTES and found != storage.count:
                self.miscounted = storage, found
            offset, length = self.end + _COUNT_BYTES, storage.nbytes or 0
            present = file.extent(offset, max(min(length, file.size - offset), 0))
            self.blobs[storage.record] = Blob(offset, length, None if self.miscounted else present)
            self.end = offset + length
        self.suspect: str | None = None
        """The storage before that one, which has lost or gained bytes if the file has."""
        if self.miscounted and self.end != file.size and (index := order.index(self.miscounted[0])):
            self.suspect = order[index - 1].record
            self.blobs[self.suspect] = replace(self.blobs[self.suspect], extent=None)

    def problem(self, ledger: Ledger) -> Problem | None:
        file = self.file
        holders = {v.storage.record: t.name for v, t in reversed(list(ledger.items())) if v.storage}
        sizes = f"{file.path} has {file.size:,} bytes, and its pickles and storages need {self.end:,}."
        sized = partial(Problem, file=file.path, expected_bytes=self.end, actual_bytes=file.size)
        mismatch = partial(sized, RuleId.SIZE_MISMATCH)
        if self.miscounted:
            storage, found = self.miscounted
            name, offset = holders.get(storage.record, storage.record), self.blobs[storage.record].offset
            message = f"The storage of {name} should start with its count of {storage.count:,} elements, but "
            message += f"the file has {found:,}."
            if self.suspect is None:
                stored = found * storage.element.size
                problem = mismatch(message, offset=offset, tensor=name)
                return problem.sized(storage.nbytes, stored if 0 <= stored < 2**63 else None)
            before = holders.get(self.suspect, self.suspect)
            change = "lost" if file.size < self.end else "added"
            hint = f"Bytes were {change} in the data of {before}, which comes just before."
            return mismatch(f"{sizes} {message}", hint, offset=offset - _COUNT_BYTES, tensor=before)
        if file.size < self.end:
            lost = (tensor for tensor in ledger.tensors() if tensor.data is None and tensor.offset)
            names = [tensor.name for tensor in sorted(lost, key=lambda tensor: tensor.offset or 0)]
            message = sizes + (f" There is no data for {listed(names)}." if names else "")
            tensor = names[0] if names else None
            return sized(RuleId.CORRUPT, message, offset=file.size, tensor=tensor, in_weights=True)
        return mismatch(f"{sizes} torch ignores the rest.", offset=self.end) if file.size > self.end else None


def open_stream(file: File) -> Model:
    inspector, storages = Inspector(file.path), Storages()
    cursor = PickleCursor(file, inspector)
    root: object = None
    try:
        cursor.pickle("its magic number")
        if cursor.pickle("its protocol version") != _PROTOCOL:
            raise Malformed(f"{file.path} has a protocol version other than {_PROTOCOL}.", cursor.offset)
        cursor.pickle("its system information")
        try:
            cursor.pickle("the pickle of its object", storages)
        finally:
            root = cursor.last
        order = _in_stored_order(cursor, storages)
    except Malformed as error:
        model = checkpoint("stream", Ledger(file, {}), root)
        return with_problems(model, [error.problem(file.path), *inspector.problems()])
    layout = _Layout(file, cursor.offset, order)
    ledger = Ledger(file, layout.blobs)
    model = checkpoint("stream", ledger, root)
    problem = layout.problem(ledger)
    sizes = ledger.problems(storages.declared.values())
    return with_problems(model, [*([problem] if problem else []), *inspector.problems(), *sizes])


def open_bare_pickle(file: File) -> Model:
    """`pickle.dump` hides each storage in a pickle of its own, and an unpacked data.pkl has none."""
    inspector, storages = Inspector(file.path), Storages()
    cursor = PickleCursor(file, inspector)
    problems = []
    try:
        cursor.pickle("its pickle", storages)
    except Malformed as error:
        problems.append(error.problem(file.path))
    model = checkpoint("pickle", Ledger(file, {}), cursor.last)
    if storages.declared:
        needed = sum(storage.nbytes or 0 for storage in storages.declared.values())
        message = f"{file.path} is a checkpoint's pickle without its storages, which need {needed:,} bytes."
        hint = "A checkpoint is a zip, and this one was probably unpacked. Send the file that torch wrote."
        problems.append(file.problem(RuleId.WEIGHTS_MISSING, message, hint).sized(needed, 0))
    return with_problems(model, [*problems, *inspector.problems()])
