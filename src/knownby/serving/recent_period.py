"""Decide how much history service reads, so that its cost stops growing with the tables' age."""

from knownby import clock
from knownby.data.identity import get_key_columns
from knownby.data.loading import RecentPeriod
from knownby.durations import DAY, WEEK
from knownby.features.definitions import ColumnFeature, WindowFeature, list_leaves
from knownby.features.streams import count_newest_events
from knownby.features.windows import MAX_LOOKBACK
from knownby.serving.batches import find_service_start
from knownby.serving.loader import LoadedModel, LoadedPlan
from knownby.serving.performance import CHARTED_PERIOD, SCORED_PERIOD
from knownby.store.events import BatchEvent, PromoteEvent
from knownby.store.transaction import Store

GRID = 4 * WEEK
"""Periods begin on this grid, so that the steps of one night share their reading."""
MIN_LABEL_DELAYS = 8
"""Maturity is inferred from a period of at least this many label delays."""


def choose_recent_period(
    store: Store | None,
    loaded: LoadedModel | LoadedPlan,
    now: int,
    since: int = clock.NEVER,
    *,
    has_labels: bool = False,
) -> RecentPeriod | None:
    """Return the period for the rows from `since` or else the newest, or None to read everything.

    With `has_labels`, it also has the rows whose scores `monitor` charts.
    """
    spec, contract = loaded.spec, loaded.artifact.contract
    if spec.forecast or not (contract.timing or spec.is_panel):
        return None
    anchor, first_due = now, now
    if store and store.find_last(PromoteEvent):
        first_due, batch = find_service_start(store, spec), store.find_last(BatchEvent)
        anchor = min(now, batch.last if batch else first_due)
    delay = contract.timing.label_delay if contract.timing else spec.target.horizon
    selection = loaded.artifact.selection
    features = [*selection.features, *(f for b in selection.baselines for f in b.features)]
    leaves = list_leaves(*features, *(selection.estimator.features if selection.estimator else ()))
    windows = [f for f in leaves if isinstance(f, WindowFeature) and not count_newest_events(f)]
    limits = [spec.policy.cooldown, *(source.max_age for source in spec.sources.values())]
    limits += (f.lookback for f in windows if f.lookback < 4 * MAX_LOOKBACK)
    limits += [MAX_LOOKBACK, MIN_LABEL_DELAYS * delay if spec.target.known_at else 0]
    lookback = max(filter(None, limits))
    # A card looks back a week or a cutoff, and `monitor` may predict the newest labelled rows.
    start = anchor - lookback - max(WEEK, spec.rows.every or 0) - spec.rows.ahead
    start = min(start - delay - SCORED_PERIOD, since - WEEK, now if spec.is_panel else first_due)
    start -= start % GRID
    lifetime = (f for f in windows if f.lookback > lookback)
    complete = {f.stream.source for f in lifetime if spec.is_panel or not f.stream.by}
    # Only all of its history shows whether a gap in a sparse label source is an outage.
    if contract.max_gaps.get(str(spec.target.source), 0) > DAY:
        complete.add(spec.target.source)
    sources = frozenset(filter(None, complete))
    if not spec.is_panel:
        texts = (
            f for f in leaves if isinstance(f, ColumnFeature) and f.kind in {"category", "text"}
        )
        strings = frozenset(f.name for f in texts).difference(get_key_columns(spec))
        return RecentPeriod(start, clock.NEVER, False, sources, strings)
    if has_labels:
        since = min(since, anchor - delay - CHARTED_PERIOD - 2 * WEEK)
        since -= since % WEEK
    return RecentPeriod(start, since, has_labels, sources)
