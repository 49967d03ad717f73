"""Exclusive access to the store, for work with side effects that must not be retried."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from knownby.store.ledger import open_ledger
from knownby.store.transaction import Store


@contextmanager
def lock_store(directory: Path, now: int) -> Iterator[Store]:
    """Yield the store under the ledger's lock, and commit the events, but no files, of the block.

    A transaction that encloses this must write nothing, or its retry would wait for its own lock.
    """
    with open_ledger(directory, create=True) as ledger, ledger.lock():
        yield (store := Store(directory, ledger, now))
        for event in store.pending_events:
            ledger.append(event)
