"""The one file format: a ZIP archive of ``manifest.json`` and ``.npy`` arrays. Loading runs no code.

A ZIP archive is read from its end, and a pickle from its start. So a saved file is both: a few opcodes
around the archive make it the pickle of a call of :func:`restore`.
"""

import copy
import importlib
import io
import json
import os
import pickle
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import IO, Any, ClassVar, Self, SupportsIndex

import numpy as np

from gpcore.blackbox.codec import Decoder, Encoder

type PathLike = str | os.PathLike[str]
type Content = dict[str, Any]

FORMAT = "gpcore"
VERSION = 1
MAX_UNPACKED_BYTES = 2**31
MAX_MANIFEST_BYTES = 2**28

_MANIFEST = "manifest.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError)

# Users' files name this function, so it can never move. Its argument follows: 8 bytes of size, the archive.
_PICKLE_START = (
    pickle.PROTO + b"\x04" + pickle.GLOBAL + b"gpcore.blackbox.storage\nrestore\n" + pickle.BINBYTES8
)
_PICKLE_END = pickle.TUPLE1 + pickle.REDUCE + pickle.STOP  # To ZIP readers, this is the archive's comment.
_ARCHIVE_OFFSET = len(_PICKLE_START) + 8

_CLASSES: dict[str, type[Saveable]] = {}
"""The class that loads each kind of file."""


class FileFormatError(ValueError):
    """A file is not one that this release can read."""


class _InMemory(os.PathLike[str]):
    """Takes the place of a path, so that pickling can use a class's own ``save`` and ``load``."""

    def __init__(self, data: bytes = b"", objects: Sequence[object] = ()) -> None:
        self.data = data
        self.objects = list(objects)
        """What is not plain data, such as a table that the user added to a result. Pickle carries it."""

    def __fspath__(self) -> str:
        return "The pickled data"


class Saveable:
    """A class with ``save(file)``, ``load(file)`` and its own ``_kind`` of file.

    It is pickled as what it saves, so its pickles outlive any move of the classes inside it.
    """

    _kind: ClassVar[str]
    save: Callable[..., None]
    load: ClassVar[Callable[..., object]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "_kind") and hasattr(cls, "load"):
            _CLASSES.setdefault(cls._kind, cls)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        loader = _CLASSES.get(getattr(self, "_kind", ""))
        if loader is None or _package(loader) != _package(type(self)):  # The format lacks users' subclasses.
            return super().__reduce_ex__(protocol)
        return *self._restoring_call(), self._added() or None

    def _restoring_call(self) -> tuple[Callable[..., object], tuple[bytes, list[object]]]:
        self.save(file := _InMemory())
        return restore, (file.data[_ARCHIVE_OFFSET : -len(_PICKLE_END)], file.objects)

    def _added(self) -> dict[str, object]:
        """Return the attributes that the user has given a dataclass, beyond its fields."""
        if not is_dataclass(self):
            return {}
        own = {field.name for field in fields(self)} | set(dir(type(self)))
        return {
            name: value for name, value in vars(self).items() if name not in own and not name.startswith("_")
        }

    # Copies would otherwise be made by pickling, and so would not share the user's functions.

    def __getstate__(self) -> dict[str, object]:
        return vars(self)

    def __copy__(self) -> Self:
        new = object.__new__(type(self))
        vars(new).update(self.__getstate__())
        return new

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        new = memo[id(self)] = object.__new__(type(self))
        vars(new).update(copy.deepcopy(self.__getstate__(), memo))
        return new


def restore(archive: bytes, objects: Sequence[object] = ()) -> object:
    """Return what a saved file holds, as its class's ``load`` does. Only pickle calls this."""
    data = _PICKLE_START + len(archive).to_bytes(8, "little") + archive + _PICKLE_END
    with zipfile.ZipFile(io.BytesIO(data)) as members:
        manifest = json.loads(members.read(_MANIFEST))
    for package in manifest["packages"]:  # Importing a package registers its classes.
        importlib.import_module(package)
    if manifest["kind"] not in _CLASSES:
        raise FileFormatError(f"This release does not know a saved {manifest['kind']}: upgrade to open it.")
    return _CLASSES[manifest["kind"]].load(_InMemory(data, objects))


def save(path: PathLike, kind: str, content: Mapping[str, object], *, overwrite: bool = False) -> None:
    """Write ``content`` atomically: after a crash the path holds the old file or the new one."""
    if isinstance(path, _InMemory):
        path.data = dumps(kind, content, path.objects)
        return
    path = Path(path).expanduser()
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists. Pass overwrite=True to replace it.")
    path = path.resolve()  # Write through a link rather than over it.
    data, draft = dumps(kind, content), path.with_name(f".{uuid.uuid4().hex}.tmp")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: PathLike, kind: str, from_pickle: Callable[[bytes], Content] | None = None) -> Content:
    """Return the content of a file of this ``kind``.

    Another program's pickle is refused, unless ``from_pickle`` can turn its bytes into the content.
    """
    if isinstance(path, _InMemory):
        return _read(io.BytesIO(path.data), kind, os.fspath(path), path.objects)
    with Path(path).expanduser().open("rb") as file:
        if from_pickle is None or not _is_other_pickle(file):
            return _read(file, kind, str(path))
        try:
            return from_pickle(file.read(MAX_UNPACKED_BYTES))
        except (*_DAMAGE, pickle.UnpicklingError, RecursionError, OverflowError, MemoryError) as error:
            raise FileFormatError(
                f"{path} is a pickle, but not a whole {kind} as release 1.5 saved it: {error}. "
                "Nothing in it was run."
            ) from error


def with_default_suffix(path: PathLike) -> PathLike:
    """Return the path, with ``.pkl`` added if it has no suffix."""
    return path if isinstance(path, _InMemory) or Path(path).suffix else f"{os.fspath(path)}.pkl"


def dumps(kind: str, content: Mapping[str, object], objects: list[object] | None = None) -> bytes:
    """Return the bytes that :func:`save` would write. ``objects`` collects what is not plain data."""
    encoder, buffer = Encoder(objects), io.BytesIO()
    manifest = {"format": FORMAT, "version": VERSION, "kind": kind, "content": encoder.encode(dict(content))}
    if is_pickle := kind in _CLASSES:
        manifest["packages"] = _packages([_CLASSES[kind], *encoder.classes])
        buffer.write(_PICKLE_START.ljust(_ARCHIVE_OFFSET))
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = _PICKLE_END if is_pickle else b""
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, separators=(",", ":")))
        for name, pool in encoder.pools().items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, pool, allow_pickle=False)
        _check_size(archive, f"This {kind}")
    if is_pickle:
        size = buffer.seek(0, os.SEEK_END) - _ARCHIVE_OFFSET - len(_PICKLE_END)
        buffer.seek(len(_PICKLE_START))
        buffer.write(size.to_bytes(8, "little"))
    return buffer.getvalue()


def loads(data: bytes, kind: str, source: str = "The data") -> Content:
    """Return the content of bytes from :func:`dumps`. Errors call them ``source``."""
    return _read(io.BytesIO(data), kind, source)


def _packages(classes: Iterable[type]) -> list[str]:
    return sorted(set(map(_package, classes)))


def _package(cls: type) -> str:
    """Return the public package whose import defines a class."""
    in_study = cls.__module__.startswith("gpcore.study")  # Importing gpcore alone leaves that out.
    return "gpcore.study" if in_study else cls.__module__.partition(".")[0]


def _beginning(file: IO[bytes]) -> bytes:
    beginning = file.read(64)
    file.seek(0)
    return beginning


def _is_other_pickle(file: IO[bytes]) -> bool:
    beginning = _beginning(file)
    return beginning.startswith(pickle.PROTO) and not beginning.startswith(_PICKLE_START)


def _read(file: IO[bytes], kind: str, source: str, objects: Sequence[object] = ()) -> Content:
    if b'{"format":"gpcore checkpoint"' in _beginning(file):
        raise FileFormatError(f"{source} is a checkpoint. Pass it as checkpoint= to the run that wrote it.")
    if _is_other_pickle(file):
        raise FileFormatError(
            f"{source} is a pickle, not a saved {kind}. Opening one runs code, so it is refused. "
            "If you trust it, open it with pickle.load and the release that wrote it."
        )
    try:
        with zipfile.ZipFile(file) as archive:
            _check_size(archive, source)
            manifest = json.loads(archive.read(_MANIFEST))
            _check_manifest(manifest, kind, source)
            pools = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
                if name != _MANIFEST
            }
        return dict(Decoder(pools, objects).decode(manifest["content"]))
    except FileFormatError:
        raise
    except (*_DAMAGE, RuntimeError, OverflowError, MemoryError, OSError) as error:
        raise FileFormatError(
            f"{source} is truncated, damaged, or not a saved {kind} ({error!r})."
        ) from error


def _check_size(archive: zipfile.ZipFile, source: str) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES or archive.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise FileFormatError(
            f"{source} unpacks to {size:,} bytes. The limit is {MAX_UNPACKED_BYTES:,}, "
            f"of which {MAX_MANIFEST_BYTES:,} may be JSON."
        )


def _check_manifest(manifest: Content, kind: str, source: str) -> None:
    if manifest["format"] != FORMAT:
        raise ValueError(f"its format is {manifest['format']!r}")
    if manifest["version"] > VERSION:
        raise FileFormatError(
            f"{source} was saved by a newer release, in format version {manifest['version']}. "
            f"This release reads up to version {VERSION}: upgrade to open it."
        )
    if manifest["kind"] != kind:
        raise FileFormatError(f"{source} holds a {manifest['kind']}, not a {kind}. Use that class's load.")
