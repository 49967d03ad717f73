"""The queue policy: choose a threshold, rank rows, and flag those that get attention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints, Mask
from knownby.data.columns import TIME
from knownby.data.weights import read_amounts, read_sample_weights
from knownby.io.dtypes import to_strings
from knownby.io.zones import to_local_datetimes
from knownby.spec.schema import PolicySpec, Spec
from knownby.stats.thresholds import ThresholdSweep, select_cheapest, sweep_thresholds

type Cost = float | Floats

TIE_RULE = "flagged when p >= threshold; equal probabilities rank by id, entity, then time"


@dataclass(frozen=True)
class Decision:
    """Flag rows at or over `threshold`, at most `top` for each cutoff. Abstaining flags none."""

    kind: Literal["threshold", "top", "abstain"] = "threshold"
    threshold: float | None = 0.5
    top: int | None = None
    reason: str = "No [policy] asks for another."

    def flag_rows(self, priority: Floats, rank: Ints) -> Mask:
        is_reached = priority >= (np.inf if self.threshold is None else self.threshold)
        return is_reached & (rank <= (self.top or len(rank)))


def get_capacity_groups(rows: pl.DataFrame, spec: Spec) -> Ints:
    """Return the group within which each row competes: a panel's cutoff, or else a local day."""
    if spec.is_panel:
        return rows[TIME].to_numpy()
    return to_local_datetimes(rows[TIME], spec.rows.timezone).dt.date().cast(pl.Int64).to_numpy()


def rank_rows(probability: Floats, rows: pl.DataFrame, spec: Spec, fraction: float = 1) -> Ints:
    """Return each row's rank in its capacity group, from 1, independent of the rows' order.

    For a sample with a `fraction` of the rows, it is the expected rank among all.
    """
    if spec.policy.has_row_costs:
        false_alert, miss = get_costs(spec.policy, rows)
        probability = probability * miss - (1 - probability) * false_alert  # The expected saving.
    if rows.height == 1:
        return np.ones(1, np.int64)
    keys = [to_strings(rows[name]) for name in (spec.rows.id, spec.rows.entity) if name]
    columns = [get_capacity_groups(rows, spec), -probability, *keys, rows[TIME]]
    table = pl.DataFrame({str(number): column for number, column in enumerate(columns)})
    ordered = table.with_row_index().sort(table.columns, maintain_order=True)
    rank = np.empty(len(probability), np.int64)
    rank[ordered["index"].to_numpy()] = ordered.select(
        pl.int_range(1, pl.len() + 1).over("0")
    ).to_series()
    expected = np.ceil((rank - 0.5) / fraction).astype(np.int64)
    # However small the sample, its first row stands for the queue.
    return np.where(rank == 1, expected.clip(max=spec.policy.top), expected)


def get_costs(policy: PolicySpec, rows: pl.DataFrame) -> tuple[Cost, Cost]:
    """Return the costs of a false alert and a miss in `rows`. The defaults fill the capacity."""
    if policy.false_alert_cost is None and policy.miss_cost is None:
        return (0, 1) if policy.capacity else (1, 0) if policy.min_recall else (1, 1)

    def get_cost(cost: float | str | None, key: str) -> Cost:
        if isinstance(cost, str):
            return read_amounts(rows, cost, f"[policy] {key}")
        return 1 if cost is None else cost

    return get_cost(policy.false_alert_cost, "false_alert_cost"), get_cost(
        policy.miss_cost, "miss_cost"
    )


def compute_priority(probability: Floats, rows: pl.DataFrame, policy: PolicySpec) -> Floats:
    """Return what the threshold applies to: the probability, or with costs per row a fraction.

    That is the expected cost of a miss over the expected costs of both errors, so that an alert
    pays from 0.5 on.
    """
    if not policy.has_row_costs or policy.threshold is not None:
        return probability
    false_alert, miss = get_costs(policy, rows)
    total = probability * miss + (1 - probability) * false_alert
    return np.asarray(probability * miss / np.where(total > 0, total, 1))


def compute_error_costs(y: Floats, rows: pl.DataFrame, spec: Spec) -> Floats:
    """Return the cost of deciding each row wrongly, times its sample weight."""
    false_alert, miss = get_costs(spec.policy, rows)
    weights = read_sample_weights(rows, spec)
    costs: Floats = np.where(y == 1, miss, false_alert)
    return costs if weights is None else costs * weights


def list_thresholds(
    policy: PolicySpec, y: Floats, priority: Floats, rank: Ints
) -> tuple[ThresholdSweep, Mask]:
    """Return every threshold, and whether each satisfies `policy`."""
    sweep = sweep_thresholds(y, priority, None if policy.top is None else rank <= policy.top)
    return sweep, sweep.is_allowed(policy.fraction or 1, policy.min_recall)


def needs_held_out_rows(policy: PolicySpec) -> bool:
    """Return whether the threshold has to be chosen on held-out rows."""
    return policy.threshold is None and bool(
        _has_costs(policy) or policy.fraction or policy.min_recall
    )


def _has_costs(policy: PolicySpec) -> bool:
    return (policy.false_alert_cost, policy.miss_cost) != (None, None)


def choose_decision(
    policy: PolicySpec, y: Floats, priority: Floats, rank: Ints, error_costs: Floats
) -> Decision:
    top = policy.top
    by_count = Decision("top", 0.0, top, f"The capacity is {top} for each cutoff.")
    kind: Literal["top", "threshold"] = "top" if top else "threshold"
    if policy.threshold is not None:
        return Decision(kind, policy.threshold, top, "The spec sets it.")
    if not needs_held_out_rows(policy):
        return by_count if top else Decision()
    sweep, allowed = list_thresholds(policy, y, priority, rank)
    changes = np.where(y == 1, -error_costs, error_costs) * (top is None or rank <= top)
    best = select_cheapest(sweep.sum_over_alerts(priority, changes), allowed)
    if best is None:
        limits = [f"a capacity of {policy.capacity}"] if policy.capacity else []
        limits += [f"a recall of {policy.min_recall:.0%}"] if policy.min_recall else []
        reason = f"No threshold fits {' and '.join(limits)} on {len(y):,} held-out rows."
        return Decision("abstain", None, top, reason)
    if top and not _has_costs(policy):
        return by_count
    reason = f"It is the cheapest that fits the policy on {len(y):,} held-out rows."
    return Decision(kind, float(sweep.thresholds[best]), top, reason)


def choose_service_threshold(
    policy: PolicySpec, trained: PolicySpec, frozen: Decision, sample: Callable[[], Floats]
) -> float:
    """Return the threshold in service under `policy`, for a model fitted under `trained`.

    Rank enforces the capacity, so without costs every row is eligible. After an edit, costs and
    recall are expected values under the calibrated probabilities that `sample` returns.
    """
    keys = ("capacity", "false_alert_cost", "miss_cost", "min_recall", "threshold")
    is_edited = any(getattr(policy, key) != getattr(trained, key) for key in keys)
    if policy.threshold is not None:
        return policy.threshold
    abstains = not is_edited and frozen.threshold is None and policy.min_recall
    if policy.capacity and not _has_costs(policy) and not abstains:
        return 0
    if not is_edited:
        return np.inf if frozen.threshold is None else frozen.threshold
    if policy.has_row_costs:
        return 0.5
    false_alert, miss = map(float, get_costs(policy, pl.DataFrame()))
    threshold = false_alert / (false_alert + miss) if miss else np.inf
    if threshold and policy.min_recall:
        descending = np.sort(sample())[::-1]
        positives = descending.cumsum()
        index = positives.searchsorted(policy.min_recall * positives[-1])
        return min(threshold, float(descending[index]))
    return threshold
