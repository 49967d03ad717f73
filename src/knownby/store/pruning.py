"""The record of the stored files that `prune` deleted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from knownby.errors import Refused
from knownby.store.events import Event
from knownby.store.transaction import Store


@dataclass(frozen=True)
class PruneEvent(Event):
    """One event names the `files` before they are deleted, and an empty one follows."""

    kind = "prune"
    files: list[str]


def list_pruned_files(store: Store) -> frozenset[str]:
    """Return the names of the files that `prune` deleted, and that no command has written again."""
    names = (name for event in store.list_events(PruneEvent) for name in event.files)
    return frozenset(name for name in names if not (store.directory / name).exists())


@contextmanager
def watch_pruning(store: Store) -> Iterator[None]:
    """Retry the block's transaction after a concurrent `prune`, and name it if a file is gone."""
    store.list_events(PruneEvent, limit=0)  # Only the kinds that were read can conflict.
    try:
        yield
    except Refused as error:
        for path in (store.directory / name for name in list_pruned_files(store)):
            if str(path) in error.cause:
                fix = "Use a newer model or time, or restore the file from a backup."
                raise Refused(f"The stored file {path} was pruned.", fix) from None
        raise
