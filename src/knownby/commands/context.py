"""What a command works with: the store, the spec, the tables and the time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from knownby import clock
from knownby.data.dataset import Dataset
from knownby.data.loading import EventCache, RecentPeriod, load_dataset
from knownby.data.table_reading import TableInputs
from knownby.execution.dask import open_executor
from knownby.execution.executor import Executor
from knownby.serving.loader import LoadedModel, LoadedPlan, load_model, load_plan
from knownby.serving.recent_period import choose_recent_period
from knownby.spec.overrides import ResolvedSpec
from knownby.spec.schema import Spec
from knownby.store.events import ModelEvent
from knownby.store.transaction import Store


@dataclass(frozen=True)
class SharedResources:
    """What the transactions of one call share: its reading of the tables, and its cluster."""

    stack: ExitStack
    datasets: dict[object, Dataset] = field(default_factory=dict)
    events: EventCache = field(default_factory=dict)
    executors: dict[str | None, Executor] = field(default_factory=dict)

    def get_executor(self, address: str | None) -> Executor:
        if address not in self.executors:
            self.executors[address] = self.stack.enter_context(open_executor(address))
        return self.executors[address]


@contextmanager
def share_resources() -> Iterator[SharedResources]:
    with ExitStack() as stack:
        yield SharedResources(stack)


@dataclass(frozen=True)
class CommandContext:
    store: Store
    resolved: ResolvedSpec
    inputs: TableInputs
    as_of: int | None
    resources: SharedResources

    @property
    def executor(self) -> Executor:
        return self.inputs.executor

    @property
    def spec(self) -> Spec:
        return self.resolved.spec

    @property
    def service_time(self) -> int:
        """`as_of`, which for a command in service defaults to the wall clock."""
        return self.store.now if self.as_of is None else self.as_of

    def load_dataset(self) -> Dataset:
        """Return all that is known by `as_of`, the sealed test included."""
        return self._load_cached(self.spec, self.inputs, self.as_of, None)

    def load_model(self, event: ModelEvent, *, verify: bool = True) -> LoadedModel:
        return load_model(self.store, event, self.resolved, verify=verify)

    def load_plan(self, event: ModelEvent) -> LoadedPlan:
        return load_plan(self.store, event, self.resolved)

    def load_model_data(
        self,
        loaded: LoadedModel | LoadedPlan,
        as_of: int | None,
        recent: RecentPeriod | None = None,
    ) -> Dataset:
        """Return the tables as the model `loaded` reads them."""
        selection, datasets = loaded.artifact.selection, self.resources.datasets
        key = repr((loaded.spec, selection.target, selection.placeholders)), as_of, recent
        if key not in datasets:
            inputs = self.get_model_inputs(loaded)
            datasets[key] = selection.clean(self._load_cached(loaded.spec, inputs, as_of, recent))
        return datasets[key]

    def load_due_data(self, loaded: LoadedModel, since: int = clock.NEVER) -> Dataset:
        """Return what is needed to score the due rows, for a panel also those from `since`."""
        recent = choose_recent_period(self.store, loaded, self.service_time, since)
        return self.load_model_data(loaded, self.service_time, recent)

    def load_labelled_data(
        self,
        loaded: LoadedModel | LoadedPlan,
        since: int = clock.NEVER,
        *,
        is_decisive: bool = False,
    ) -> Dataset:
        """Return the recently served rows, and those from `since`, with their labels.

        Maturity that `known_at` gives is inferred. If it `is_decisive` for the lifecycle, that
        takes all rows, as in a replay.
        """
        now = self.service_time
        recent = choose_recent_period(self.store, loaded, now, since, has_labels=True)
        is_inferred = is_decisive and loaded.spec.target.known_at
        return self.load_model_data(loaded, now, None if is_inferred else recent)

    def get_model_inputs(self, loaded: LoadedModel | LoadedPlan) -> TableInputs:
        frames = {k: v for k, v in self.inputs.sources.items() if k in loaded.spec.sources}
        return replace(self.inputs, sources=frames)

    def locate(self, name: str | Path | None) -> Path | None:
        """Return the path of a stored file. The store records names, so that it can be moved."""
        return self.store.directory / name if name else None

    def _load_cached(
        self, spec: Spec, inputs: TableInputs, as_of: int | None, recent: RecentPeriod | None
    ) -> Dataset:
        datasets = self.resources.datasets
        if (key := (repr(spec), as_of, recent)) not in datasets:
            datasets[key] = load_dataset(spec, inputs, as_of, recent, self.resources.events)
        return datasets[key]
