"""Read older history on demand, for a dataset that holds only a recent period."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce

from knownby.io.options import KeyFilter


@dataclass(frozen=True)
class Archive[D]:
    """Of `tables`, the dataset may lack the events, and the arrived labels, from before `start`.

    None names the rows. `read` returns the dataset with one table complete for some or all keys.
    """

    start: int
    tables: frozenset[str | None]
    read: Callable[[str | None, KeyFilter | None], D]
    steps: tuple[Callable[[D], D], ...] = ()
    _datasets: dict[tuple[str | None, KeyFilter | None], D] = field(default_factory=dict)

    def add_step(self, step: Callable[[D], D]) -> Archive[D]:
        return replace(self, steps=(*self.steps, step))

    def load(self, table: str | None, keys: KeyFilter | None) -> D:
        """Return a dataset whose `table` is complete for `keys`, or else for all, after `steps`."""
        cached = (
            data
            for (name, read_keys), data in list(self._datasets.items())
            if name == table and _covers_keys(read_keys, keys)
        )
        if (data := next(cached, None)) is None:
            data = self._datasets[table, keys] = self.read(table, keys)
        return reduce(lambda value, step: step(value), self.steps, data)


def _covers_keys(available: KeyFilter | None, needed: KeyFilter | None) -> bool:
    if available is None or needed is None:
        return available is None
    return available.column == needed.column and available.values >= needed.values
