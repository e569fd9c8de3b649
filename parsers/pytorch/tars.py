"""The first checkpoints: a tar of the members `storages`, `tensors` and `pickle`."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Callable, Iterator

from parsers.containers.pickle_records import Global, Instance
from parsers.limits import MAX_FILES, MAX_RANK, MAX_TENSORS, require_within
from parsers.model import Model
from parsers.problems import Malformed, Problem, RuleId
from parsers.pytorch.allowed import Inspector
from parsers.pytorch.checkpoints import checkpoint, with_problems
from parsers.pytorch.ledger import Blob, Ledger
from parsers.pytorch.rebuilding import count, storage_element, storage_slice, view
from parsers.pytorch.records import Storage
from parsers.pytorch.settings import short_name
from parsers.pytorch.streams import PickleCursor
from parsers.upload import File

_REDIRECTS = re.compile(rb" (path|size|GNU\.sparse\.\w+)=")


def _header(file: File, position: int) -> tarfile.TarInfo | None:
    try:
        return tarfile.TarInfo.frombuf(file.read(position, tarfile.BLOCKSIZE), "utf-8", "replace")
    except tarfile.HeaderError:
        return None


def starts_as_tar(file: File) -> bool:
    return _header(file, 0) is not None


def _members(file: File) -> tuple[dict[str, tuple[int, int]], int | None]:
    """The start and the declared end of each member, and the place of a header that torch never writes."""
    members: dict[str, tuple[int, int]] = {}
    position = 0
    for _ in range(MAX_FILES):
        if (info := _header(file, position)) is None:
            return members, None
        start, size = position + tarfile.BLOCKSIZE, max(info.size, 0)
        padded = size + -size % tarfile.BLOCKSIZE
        # A link, a long name or a renaming header could make torch load another member than is checked here.
        if info.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
            members[info.name] = (start, start + size)
        elif info.type != tarfile.XHDTYPE or size > 4096 or _REDIRECTS.search(file.read(start, padded)):
            break
        position = start + padded
    return members, position


def _key(value: object) -> str:
    return short_name(value) if isinstance(value, str) else str(count(value, "a key"))


def _row(value: object, length: int) -> tuple[object, ...]:
    if not isinstance(value, tuple) or len(value) != length:
        raise ValueError(f"an entry is not a tuple of {length} values")
    return value


def _entries(cursor: PickleCursor, what: str) -> Iterator[int]:
    """The limit applies to those that are there, since a wild count is damage."""
    for index in range(count(cursor.pickle(f"its {what}"), f"the number of {what}")):
        require_within(index + 1, MAX_TENSORS, what)
        yield index


class _Tar:
    def __init__(self, file: File) -> None:
        self.file = file
        self.members, odd = _members(file)
        self.inspector = Inspector(file.path)
        self.objects: dict[str, object] = {}
        self.roots: list[Storage] = []
        self.blobs: dict[str, Blob] = {}
        self.root: object = None
        self.problems: list[Problem] = []
        if odd is not None:
            message = f"{file.path} has a link, a renamed member or too many members at byte {odd:,}."
            self._corrupt(message, odd)

    def _corrupt(self, message: str, offset: int | None = None) -> None:
        self.problems.append(Problem(RuleId.CORRUPT, message, file=self.file.path, offset=offset))

    def read(self, name: str, reader: Callable[[PickleCursor], object]) -> None:
        path, size = self.file.path, self.file.size
        if name not in self.members:
            self._corrupt(f"{path} is a tar without the member {name}.")
            return
        start, end = self.members[name]
        cursor = PickleCursor(self.file, self.inspector, start, end)
        if end > size:
            message = f"{path} has {size:,} bytes, but its member {name} ends at byte {end:,}."
            truncated = Malformed(message, size).problem(path, in_weights=name == "storages")
            self.problems.insert(0, truncated.sized(end, size))
        try:
            reader(cursor)
        except Malformed as error:
            self.problems.append(error.problem(path))
        except ValueError as error:
            at = cursor.offset
            self._corrupt(f"The member {name} of {path} cannot be read at byte {at:,}: {error}.", at)

    def storages(self, cursor: PickleCursor) -> None:
        for _ in _entries(cursor, "storages"):
            key, _device, cls = _row(cursor.pickle("its storages"), 3)
            elements = count(cursor.number("q"), "the length of a storage")
            storage = Storage(f"storages/{_key(key)}", storage_element(cls), elements)
            start, length = cursor.offset, min(storage.nbytes or 0, cursor.left)
            self.objects[_key(key)] = storage
            self.roots.append(storage)
            self.blobs[storage.record] = Blob(start, length, self.file.extent(start, length))
            cursor.skip(length)
            if length != storage.nbytes:
                return
        views = cursor.pickle("its storage views")
        for entry in views if isinstance(views, list) else ():
            key, root, offset, length_of_view = _row(entry, 4)
            self.objects[_key(key)] = storage_slice(self._storage(root), offset, length_of_view)

    def _storage(self, key: object) -> Storage:
        found = self.objects.get(_key(key))
        if not isinstance(found, Storage):
            raise ValueError(f"there is no storage {_key(key)}")
        return found

    def tensors(self, cursor: PickleCursor) -> None:
        for _ in _entries(cursor, "tensors"):
            key, storage, _cls = _row(cursor.pickle("its tensors"), 3)
            rank = cursor.number("i")
            if not 0 <= rank <= MAX_RANK:
                raise ValueError(f"a tensor has {rank:,} dimensions")
            cursor.skip(4)
            *numbers, offset = cursor.numbers("q", 2 * rank + 1)
            # These versions had no scalars: a tensor without dimensions is empty.
            shape, strides = (numbers[:rank], numbers[rank:]) if rank else ([0], [1])
            known = storage is not None and (_key(storage) in self.objects or not self._is_short())
            found = self._storage(storage) if known else Instance(Global("", ""))
            self.objects[_key(key)] = view(found, offset, shape, strides)

    def _is_short(self) -> bool:
        """Whether storages are lost for a reason that is reported elsewhere."""
        last = self.roots[-1] if self.roots else None
        return bool(self.problems) or (last is not None and self.blobs[last.record].length != last.nbytes)

    def _persistent(self, identity: object) -> object:
        if isinstance(identity, tuple) and identity:
            return identity[0]
        if _key(identity) not in self.objects and not self.problems:
            raise ValueError(f"there is no tensor or storage {_key(identity)}")
        return self.objects.get(_key(identity))

    def pickle(self, cursor: PickleCursor) -> None:
        try:
            cursor.pickle("the pickle of its object", self._persistent)
        finally:
            self.root = cursor.last


def open_tar(file: File) -> Model:
    tar = _Tar(file)
    tar.read("storages", tar.storages)
    tar.read("tensors", tar.tensors)
    tar.read("pickle", tar.pickle)
    if "sys_info" in tar.members:
        tar.read("sys_info", lambda cursor: cursor.pickle("its system information"))
    ledger = Ledger(file, tar.blobs)
    model = checkpoint("tar", ledger, tar.root)
    # Each member builds on the one before, so only the first problem is a cause.
    problems = tar.problems[:1] or ledger.problems(tar.roots)
    return with_problems(model, [*problems, *tar.inspector.problems()])
