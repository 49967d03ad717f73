"""One command's reads and writes of the store, which commit atomically."""

import hashlib
import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from knownby.atomic import write_files
from knownby.errors import Refused
from knownby.serialization import from_json_value, to_json, to_json_value
from knownby.store.events import Event
from knownby.store.ledger import FieldRange, Ledger, encode_body, is_private, open_ledger


class Store:
    """Reads see this command's own writes. Nothing reaches the disk before the command is done."""

    def __init__(self, directory: Path, ledger: Ledger, now: int) -> None:
        self.directory = directory
        self.now = now
        self.pending_events: list[Event] = []
        self._ledger = ledger
        self._start_number = ledger.get_last_number()
        self._types_read: set[type[Event]] = set()
        self._pending_files: dict[str, bytes] = {}
        self._callbacks: list[Callable[[], None]] = []

    def list_events[E: Event](self, *types: type[E], limit: int = -1) -> list[E]:
        """Return the events of `types`, oldest first. `limit` bounds the committed ones."""
        self._types_read.update(types)
        pending = [event for event in self.pending_events if isinstance(event, types)]
        return self._ledger.read_events(types, limit=limit) + pending

    def find_events[E: Event](
        self, cls: type[E], field: str, low: object, high: object = None
    ) -> list[E]:
        """Return the events whose `field` is `low`, or in `[low, high]`. No other is decoded."""
        self._types_read.add(cls)
        where = FieldRange(field, low, low if high is None else high)
        pending = [e for e in self.pending_events if isinstance(e, cls) and where.contains(e)]
        return self._ledger.read_events([cls], where=where) + pending

    def find_last[E: Event](self, *types: type[E]) -> E | None:
        return next(reversed(self.list_events(*types, limit=1)), None)

    def append[E: Event](self, event: E) -> E:
        """Add `event`, and return it as a later command will read it."""
        number = self._start_number + len(self.pending_events) + 1
        event = replace(event, number=number, recorded_at=self.now)
        self.pending_events.append(event := from_json_value(type(event), to_json_value(event)))
        return event

    def append_if_changed(self, event: Event) -> None:
        """Add `event`, unless the last one of its kind has the same body."""
        last = self.find_last(type(event))
        if last is None or encode_body(last) != encode_body(event):
            self.append(event)

    def call_after_commit(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def put_object(self, value: object) -> str:
        return self.put_file(to_json(value), ".json")

    def read_object[T](self, cls: type[T], name: str) -> T:
        return from_json_value(cls, json.loads(self.read_file(name)))

    def put_file(self, content: bytes, suffix: str) -> str:
        """Store a file under the hash of its content, and return its name within the store."""
        return self.publish_file(f"files/{hashlib.sha256(content).hexdigest()}{suffix}", content)

    def publish_file(self, name: str, content: bytes) -> str:
        """Store a file that users open, under a readable `name`."""
        self._pending_files[name] = content
        return name

    def has_file(self, name: str) -> bool:
        return name in self._pending_files or (self.directory / name).exists()

    def read_file(self, name: str) -> bytes:
        if name in self._pending_files:
            return self._pending_files[name]
        path = self.directory / name
        content = path.read_bytes() if path.exists() else None
        is_hashed = name.startswith("files/")
        if content is None or (is_hashed and hashlib.sha256(content).hexdigest() != path.stem):
            state = "is missing" if content is None else "was truncated or changed"
            raise Refused(f"The stored file {path} {state}.", "Restore it from a backup.")
        return content

    def _has_conflict(self, ledger: Ledger) -> bool:
        return bool(ledger.read_events(self._types_read, after=self._start_number, limit=1))

    def _commit(self, ledger: Ledger) -> None:
        # Files first: a file that no event names is harmless, and the reverse is not.
        write_files(self.directory, self._pending_files, private=is_private(self.directory))
        for event in self.pending_events:
            ledger.append(event)


def run_transaction[T](directory: Path, now: int, command: Callable[[Store], T]) -> T:
    """Run `command` and commit what it wrote.

    It runs without a lock, so that a long fit does not block scoring. If another process meanwhile
    added events of a kind that it read, it runs once more under the lock.
    """
    with open_ledger(directory, create=False) as ledger:
        store = Store(directory, ledger, now)
        result = command(store)
        if store.pending_events or store._pending_files:
            disk = nullcontext(ledger) if ledger.on_disk else open_ledger(directory, create=True)
            with disk as ledger, ledger.lock():
                if store._has_conflict(ledger):
                    store = Store(directory, ledger, now)
                    result = command(store)
                store._commit(ledger)
    for callback in store._callbacks:
        callback()
    return result
