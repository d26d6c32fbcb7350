"""A CSV log that grows a row at a time, with each row on the disk before the next thing happens."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import filelock

from ddn.errors import DDNError, located
from ddn.files import PathLike, identity, read_bytes, replacing, writing
from ddn.formats.logs.columns import JOURNAL_LABELS
from ddn.formats.logs.reading import read_log
from ddn.formats.logs.sheet import as_cell, csv_lines
from ddn.formats.outputs import JOURNAL
from ddn.inference.log import START, Log
from ddn.model.attributes import AttributeValues, as_text, in_words
from ddn.model.factored import Model
from ddn.model.variables import STEP

_DIGEST_LENGTH = 8


class Journal:
    """Opening takes the lock and reads `log`. `notes` says what a person should know about the file.

    A row ends with the model's name and a digest of its numbers, which also shows that the row is whole.
    """

    def __init__(self, model: Model, path: PathLike) -> None:
        self.model = model
        self.path = Path(path)
        self.notes = list[str]()
        self._file = self.path.resolve()
        self._names = [name for each in (*model.decisions, *model.readables) for name in model.columns_of(each)]
        self._attributes = {name: as_text(value) for name, value in model.attribute_values.items()}
        self._names += self._attributes
        self._stamp = f"{' '.join(model.name.split())} {model.fingerprint[:_DIGEST_LENGTH]}"
        if self._file.suffix.lower() == ".gz" or (self._file.exists() and not self._file.is_file()):
            raise DDNError(f"cannot write {path}: a journal is a plain CSV file")
        if not self._file.exists() or not self._file.stat().st_size:
            JOURNAL.check(path)
        self._lock = filelock.FileLock(f"{self._file}.lock", timeout=0, thread_local=False)
        with writing(self.path):
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise DDNError(f"another run is using the journal {path}; stop it, or name another journal") from None
            try:
                self.log = self._recovered()
            except BaseException:
                self.close()
                raise

    def append(self, log: Log, step: int, *, is_resumed: bool = False) -> None:
        """Add rows that follow `step`; if that step `is_resumed`, in place of its row so far. If this fails, the file
        is as it was."""
        if not self._lock.is_locked:
            raise DDNError(f"the journal {self.path} is closed")
        if log.has_soft_evidence or not set(log.likelihoods) <= set(self._names):
            raise DDNError(
                "a journal cannot hold soft evidence, or a finding on a hidden variable; give one value of a sensor"
            )
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        rows = []
        for row, number in enumerate([*[START] * log.has_start, *range(step + 1, step + 1 + log.steps)]):
            cells = log.action(row) | log.read(row) | self._attributes
            rows.append([str(number), *(cells.get(name, "") for name in self._names), now, self._stamp])
        with writing(self.path):
            # An editor saves by replacing the file, so it may no longer hold what the belief rests on.
            if not self._file.exists() or identity(self._file) != self._last_seen:
                raise DDNError(f"another program has changed or removed {self.path}; restart to resume from it")
            if is_resumed:
                self._replace_last_row(_as_csv(rows))
            else:
                self._extend(_as_csv(rows))

    def close(self) -> None:
        self._lock.release()

    def _recovered(self) -> Log:
        content = read_bytes(self._file) if self._file.exists() else b""
        header = _as_csv([[STEP, *self._names, *JOURNAL_LABELS]])
        if not content.startswith(header):  # a static network's journal may lack columns for findings
            self._names += [state.name for state in self.model.inspectable]
            header = _as_csv([[STEP, *self._names, *JOURNAL_LABELS]])
        if header.startswith(content):
            self._extend(header[len(content) :])
            _sync_folder(self._file.parent)
            return Log.from_rows(self.model, [])
        whole, newline, tail = content.rpartition(b"\n")
        self._check_owner(whole if newline else tail, header)
        if tail and newline and not self._is_whole(tail):
            self._set_aside(tail, len(whole) + 1)
        elif tail:
            self._extend(b"\n")
        self._last_seen = identity(self._file)
        return read_log(self.model, self.path, check_order=False)

    def _check_owner(self, content: bytes, header: bytes) -> None:
        """Nothing is written to a file until it is known to be this model's journal."""
        cure = "name another journal"
        first, *rows = _rows(content) or [[]]
        if tuple(first[-2:]) != JOURNAL_LABELS:
            raise DDNError(f"{self.path} is not a journal; {cure}, and to go on from a log give it as the history")
        stamp = next((row[-1] for row in reversed(rows) if len(row) == len(first) and row[-1]), as_cell(self._stamp))
        owner = stamp.rpartition(" ")[0]
        if owner != as_cell(self._stamp).rpartition(" ")[0]:
            raise DDNError(f"{self.path} is the journal of the model {owner!r}, not {self.model.name!r}; {cure}")
        if [first] != _rows(header):
            raise DDNError(f"{self.path} has columns for other variables; {cure}, and give this one as the history")
        if (kept := attributes_in(self.model, self.path)) and in_words(kept) != in_words(self.model.attribute_values):
            raise DDNError(
                f"{self.path} is the journal of a unit with {in_words(kept)}, "
                f"not {in_words(self.model.attribute_values)}; {cure}"
            )
        if stamp != as_cell(self._stamp):
            self.notes.append("The model has changed since the last row; the belief is worked out with today's model.")

    def _is_whole(self, line: bytes) -> bool:
        """An editor may drop the last line break."""
        shape = (len(self._names) + 1 + len(JOURNAL_LABELS), len(as_cell(self._stamp)))
        return any((len(row), len(row[-1])) == shape for row in _rows(line) if row)

    def _set_aside(self, torn: bytes, length: int) -> None:
        """A cut-off row was never answered. It is kept all the same, since a person may have typed it."""
        with Path(f"{self._file}.torn").open("ab") as aside:
            aside.write(torn + b"\n")
        os.truncate(self._file, length)
        self.notes.append(f"The last line was cut off, so it does not count; it has been moved to {self.path}.torn.")

    def _replace_last_row(self, content: bytes) -> None:
        earlier, newline, _ = read_bytes(self._file).rstrip().rpartition(b"\n")
        with replacing(self._file) as scratch, scratch.open("wb") as file:
            file.write(earlier + newline + content)
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self._file.parent)
        self._last_seen = identity(self._file)

    def _extend(self, content: bytes) -> None:
        with self._file.open("ab", buffering=0) as file:
            length = file.tell()
            try:
                while content:
                    content = content[file.write(content) :]
                os.fsync(file.fileno())
            except BaseException:
                with suppress(OSError):
                    file.truncate(length)
                raise
            finally:
                self._last_seen = identity(self._file)


def attributes_in(model: Model, path: PathLike) -> AttributeValues:
    """Those of the unit whose journal this is; none if it has no rows yet."""
    whole = read_bytes(path).rpartition(b"\n")[0] if model.attributes and Path(path).is_file() else b""
    cells = dict(zip(*rows[:2], strict=False)) if len(rows := _rows(whole)) > 1 else {}
    with located(str(path)):
        return {name: each.checked(cells[name]) for name, each in model.attributes.items() if name in cells}


def _as_csv(rows: Iterable[Sequence[str]]) -> bytes:
    return "".join(f"{line}\n" for line in csv_lines(rows)).encode()


def _rows(content: bytes) -> list[list[str]]:
    """Nothing, if it is not CSV."""
    try:
        return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), strict=True))
    except (csv.Error, UnicodeDecodeError):
        return []


def _sync_folder(folder: Path) -> None:
    """A new file outlives a power cut only once its folder is on the disk too. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
