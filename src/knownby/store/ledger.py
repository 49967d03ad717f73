"""The ledger: an append-only SQLite table of events."""

import json
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knownby.atomic import create_directory, sync_path
from knownby.errors import Refused
from knownby.serialization import from_json_value, get_json_key, to_json_value
from knownby.store.events import Event

FORMAT = 1
_FILE_NAME = "ledger.sqlite"
_MIN_SQLITE_VERSION = (3, 37)  # For STRICT tables.
LOCK_TIMEOUT_SECONDS = 24 * 3600
LOCK_POLL_SECONDS = 1.0
_COLUMNS = ("number", "as_of", "recorded_at")
_SCHEMA = (
    """CREATE TABLE events (
        number INTEGER PRIMARY KEY, kind TEXT NOT NULL, as_of INTEGER NOT NULL,
        recorded_at INTEGER NOT NULL, body TEXT NOT NULL) STRICT""",
    "CREATE INDEX events_by_kind ON events (kind, number)",
    *(
        f"CREATE TRIGGER no_{verb} BEFORE {verb} ON events"
        " BEGIN SELECT RAISE(ABORT, 'the ledger only appends'); END"
        for verb in ("update", "delete")
    ),
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(frozen=True)
class FieldRange:
    """Selects the events whose field `name` is between `low` and `high`, inclusive."""

    name: str
    low: Any
    high: Any

    def contains(self, event: Event) -> bool:
        return bool(self.low <= getattr(event, self.name) <= self.high)


class Ledger:
    def __init__(self, connection: sqlite3.Connection, path: Path, *, on_disk: bool) -> None:
        self._db = connection
        self._path = path
        self._decoded: dict[int, Any] = {}
        self.on_disk = on_disk

    @property
    def format(self) -> int:
        """0 until the first event."""
        return int(self._execute("PRAGMA user_version")[0][0])

    def read_events[E: Event](
        self,
        types: Iterable[type[E]],
        after: int = 0,
        limit: int = -1,
        where: FieldRange | None = None,
    ) -> list[E]:
        """Return the newest `limit` events of `types` past the number `after`, oldest first."""
        if not self.format:
            return []
        by_kind = {cls.kind: cls for cls in types}
        condition, bounds = "", list[object]()
        if where:
            key = get_json_key(next(iter(by_kind.values())), where.name)
            value = key if key in _COLUMNS else f"json_extract(body, '$.{key}')"
            condition, bounds = f"AND {value} BETWEEN ? AND ?", [where.low, where.high]
        query = f"""SELECT kind, body, number, as_of, recorded_at FROM events
            WHERE kind IN ({", ".join("?" * len(by_kind))}) AND number > ? {condition}
            ORDER BY number DESC LIMIT ?"""
        rows = self._execute(query, *by_kind, after, *bounds, limit)
        for kind, body, *columns in rows:
            if columns[0] not in self._decoded:
                fields = json.loads(body) | dict(zip(_COLUMNS, columns, strict=True))
                self._decoded[columns[0]] = from_json_value(by_kind[kind], fields)
        return [self._decoded[row[2]] for row in reversed(rows)]

    def get_last_number(self) -> int:
        query = "SELECT coalesce(max(number), 0) FROM events"
        return int(self._execute(query)[0][0]) if self.format else 0

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the write lock and commit at the end. Other writers wait, and readers go on."""
        self._execute("PRAGMA journal_mode = PERSIST")  # Saves creating a file for each commit.
        self._execute("BEGIN IMMEDIATE")
        with self._db:
            for statement in () if self.format else _SCHEMA:
                self._execute(statement)
            yield
            self._execute("COMMIT")

    def append(self, event: Event) -> None:
        row = (event.kind, event.as_of, event.recorded_at, encode_body(event))
        self._execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", *row)

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        """Wait for a lock in short steps, because Python handles no signal while SQLite waits."""
        for attempt in range(round(LOCK_TIMEOUT_SECONDS / LOCK_POLL_SECONDS)):
            try:
                return self._db.execute(statement, parameters).fetchall()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
            if attempt == 0:
                message = f"The ledger {self._path} is locked by another process. Waiting for it."
                print(message, file=sys.stderr, flush=True)
        raise Refused(
            f"The ledger {self._path} was locked for {LOCK_TIMEOUT_SECONDS:,} seconds.",
            "End the process that holds the lock.",
        )


def encode_body(event: Event) -> str:
    body = {key: value for key, value in to_json_value(event).items() if key not in _COLUMNS}
    return json.dumps(body, allow_nan=False)


def is_private(directory: Path) -> bool:
    """Return whether only its owner can access the ledger in `directory`."""
    return not (directory / _FILE_NAME).stat().st_mode & 0o077


@contextmanager
def open_ledger(directory: Path, *, create: bool) -> Iterator[Ledger]:
    """Open the ledger in `directory`. Without `create`, one that does not exist reads as empty."""
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        raise Refused(
            f"The store needs SQLite 3.37 or later, and this Python has {sqlite3.sqlite_version}.",
            "Upgrade the system's SQLite library, or use a Python from uv or conda-forge.",
        )
    path = directory / _FILE_NAME
    if create:
        create_directory(directory, 0o700)
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        sync_path(directory)
    try:
        target = path if create or path.exists() else ":memory:"
        with closing(
            sqlite3.connect(target, timeout=LOCK_POLL_SECONDS, isolation_level=None)
        ) as connection:
            ledger = Ledger(connection, path, on_disk=target == path)
            if ledger.format > FORMAT:
                raise Refused(
                    f"The store {directory} has format {ledger.format}, from a newer release of"
                    f" knownby. This one reads up to format {FORMAT}.",
                    "Upgrade knownby.",
                )
            yield ledger
    except sqlite3.DatabaseError as error:
        fix = "Check the disk's space and the directory's permissions, or restore it from a backup."
        raise Refused(f"The ledger {path} cannot be used: {error}.", fix) from None
