"""A checkpoint file: lines that are only ever appended, each on disk before the work goes on.

A line is the CRC-32 of a JSON value in eight hex digits, a space, and that value. The first line names
the format. A crash can tear only the last line, which the next reader cuts off.
"""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

lazy from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from gpcore.blackbox.storage import MAX_UNPACKED_BYTES, FileFormatError, PathLike

_HEADER = {"format": "gpcore checkpoint", "version": 1}
_CHECKSUM_WIDTH = 9  # Eight hex digits and a space.
LEASE_SECONDS = 30.0  # Without file locks, a dead run holds its checkpoint for this long.


class CheckpointError(ValueError):
    """A checkpoint cannot be used for this run."""


class CheckpointInUseError(CheckpointError, RuntimeError):
    """Another live run is writing to the checkpoint."""


class Journal:
    """An open checkpoint. ``entries`` are those that it held when opened."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self.path = file, path
        entries, n_whole_bytes = self._read()
        file.truncate(n_whole_bytes)
        if not entries:
            self.append(_HEADER)
        self.entries = entries[1:]

    def append(self, entry: object) -> None:
        """Write a JSON value, and return once it is on disk."""
        self._file.write(_line(entry))
        self._file.flush()
        os.fsync(self._file.fileno())

    def _read(self) -> tuple[list[Any], int]:
        if self._file.seek(0, os.SEEK_END) > MAX_UNPACKED_BYTES:
            raise FileFormatError(f"{self.path} is past the limit of {MAX_UNPACKED_BYTES:,} bytes.")
        self._file.seek(0)
        lines = self._file.readlines()
        is_torn_header = len(lines) == 1 and _line(_HEADER)[:-1].startswith(lines[0])
        if not lines or is_torn_header:
            return [], 0
        entries = [_parse(line) for line in lines]
        self._check_header(entries[0])
        if entries[-1] is None:
            del entries[-1], lines[-1]
        if None in entries:
            raise FileFormatError(
                f"Line {entries.index(None) + 1} of the checkpoint {self.path} is damaged. "
                "Delete that line to keep the other evaluations."
            )
        return entries, sum(map(len, lines))

    def _check_header(self, header: object) -> None:
        if not isinstance(header, dict) or header.get("format") != _HEADER["format"]:
            raise FileFormatError(f"{self.path} exists and is not a checkpoint. Choose another path.")
        if header["version"] > _HEADER["version"]:
            raise FileFormatError(
                f"The checkpoint {self.path} is from a newer release: upgrade to resume it."
            )


def _line(entry: object) -> bytes:
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _parse(line: bytes) -> Any:
    """Return the value on a line, or ``None`` if the line is torn or damaged."""
    checksum, text = line[:_CHECKSUM_WIDTH], line[_CHECKSUM_WIDTH:].rstrip(b"\r\n")
    return json.loads(text) if line.endswith(b"\n") and checksum == b"%08x " % zlib.crc32(text) else None


def evaluation_lines(path: Path) -> bytes:
    """Return the lines of a checkpoint without its header and snapshots."""
    lines = path.read_bytes().splitlines(keepends=True)
    return b"".join(line for line in lines if line.startswith(b"[", _CHECKSUM_WIDTH))


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold ``path`` against other runs, until the block ends or the process dies."""
    try:
        try:
            lock: BaseFileLock = FileLock(f"{path.resolve()}.lock", fallback_to_soft=False)
            lock.acquire(timeout=0)
        except Timeout:
            raise
        except OSError:  # The file system has no locks. A lease runs out unless its holder renews it.
            lock = SoftFileLease(f"{path.resolve()}.lease", lease_duration=LEASE_SECONDS)
            lock.acquire(timeout=1.5 * LEASE_SECONDS)
    except Timeout:
        raise CheckpointInUseError(
            f"The checkpoint {path} is in use by another process. Wait for it, or choose another path."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_journal(path: PathLike) -> Iterator[Journal]:
    """Open or create a checkpoint, and its folder, for this process alone."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise CheckpointError(f"checkpoint must name a file, but {path} is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(path), path.open("a+b") as file:
        yield Journal(file, path)
