"""A run's folder: claimed once, written atomically, and owned by the user who called sudo."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import IO, Self

from mcastlab.errors import InputError, LabError
from mcastlab.results.journal import JOURNAL_NAME
from mcastlab.system.ownership import hand_over, hand_over_below

REPORT_NAME, SUMMARY_NAME = "report.html", "summary.csv"
_RUN_FILES = ("results.json", SUMMARY_NAME, JOURNAL_NAME, REPORT_NAME)
_RUN_ENTRIES = (*_RUN_FILES, "records", "captures", "logs", "figures", "tables")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LabError(f"cannot write {path}: {error.strerror}.") from error


def _make_folder(path: Path) -> None:
    path.mkdir()
    hand_over_below(path.parent, [Path(path.name)])


def make_folders(path: Path) -> None:
    for folder in reversed([folder for folder in (path, *path.parents) if not folder.exists()]):
        try:
            _make_folder(folder)
        except FileExistsError:
            if not folder.is_dir():
                raise


def _open_no_link(path: str, flags: int) -> int:
    """Opens a file without following a link. A new file is handed over to the user."""
    try:
        descriptor = os.open(path, flags | os.O_EXCL, 0o666)
    except FileExistsError:
        return os.open(path, flags & ~os.O_CREAT | os.O_NOFOLLOW)
    hand_over(descriptor)
    return descriptor


def _write(file: IO[bytes], content: bytes) -> None:
    """Returns once the content is on disk."""
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replaces a file so that a reader, or a crash, finds the old or the new content whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with _writing(path):
            partial.unlink(missing_ok=True)
            with partial.open("xb") as file:
                hand_over(file.fileno())
                _write(
                    file, content.encode(errors="replace") if isinstance(content, str) else content
                )
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def check_unused(path: Path) -> None:
    if path.is_file():
        raise InputError(f"{path} is a file. --out names a folder.")
    if used := [name for name in _RUN_ENTRIES if os.path.lexists(path / name)]:
        raise InputError(
            f"{path} already holds a run ({used[0]}), which is never overwritten. Choose another folder."
        )


def new_folder(topology: str) -> Path:
    """Makes an empty folder under reports/ that no other run can also have made."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9_]+', '-', topology)[:40]}"
    try:
        make_folders(Path("reports"))
        for number in count(1):
            with suppress(FileExistsError):
                path = Path("reports", stem if number == 1 else f"{stem}-{number}")
                _make_folder(path)
                break
    except OSError as error:
        raise InputError(
            f"cannot make a folder in reports/: {error.strerror}. Use --out."
        ) from error
    return path


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    @classmethod
    def claim(cls, path: Path) -> Self:
        try:
            check_unused(path)
            make_folders(path)
            # Of two runs that start at once, only one can make this.
            _make_folder(path / "logs")
        except OSError as error:
            raise InputError(f"cannot use {path} for a run: {error.strerror}.") from error
        return cls(path)

    def prefix(self, relative: str) -> Path:
        """Returns the prefix for files that a program is to make, and makes their folder."""
        make_folders((self.path / relative).parent)
        return self.path / relative

    def adopt(self, relative: str) -> list[str]:
        """Hands the files with this prefix over to the user, and lists them."""
        made = [path.relative_to(self.path) for path in sorted(self.path.glob(f"{relative}*"))]
        hand_over_below(self.path, made)
        return list(map(str, made))

    def rename(self, relative: str, new: str) -> None:
        with suppress(FileNotFoundError):
            (self.path / relative).replace(self.path / new)

    def create(self, relative: str) -> Path:
        """Makes an empty file, in place of what an unfinished trial may have left there."""
        with self.open(relative) as file:
            file.truncate(0)
        return self.path / relative

    def open(self, relative: str) -> IO[bytes]:
        """Opens a file for appending, unbuffered, so that processes can share it."""
        with _writing(path := self.path / relative):
            make_folders(path.parent)
            return open(path, "a+b", buffering=0, opener=_open_no_link)

    def append_durably(self, name: str, content: bytes) -> None:
        """Appends to a file, and returns once a power cut would not undo that."""
        with _writing(path := self.path / name), open(path, "ab", opener=_open_no_link) as file:
            if not file.tell():
                self._sync_entries()
            _write(file, content)

    def remove_durably(self, name: str) -> None:
        """Removes a file, if there is one, once the files that replace it are sure to last."""
        with _writing(path := self.path / name):
            if os.path.lexists(path):
                self._sync_entries()
                path.unlink()

    def _sync_entries(self) -> None:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some network file systems cannot sync a folder.
            if error.errno != errno.EINVAL:
                raise
        finally:
            os.close(descriptor)
