"""Choose the rows of a batch that are queued, within the capacity and the cooldown."""

import math
from collections import defaultdict

import numpy as np
import polars as pl

from knownby.arrays import Ints, Mask
from knownby.data.columns import TIME
from knownby.data.dataset import Dataset
from knownby.data.identity import NAME, compute_identities
from knownby.durations import DAY
from knownby.features.builder import build_features
from knownby.features.definitions import EventStream
from knownby.features.windows import make_window_feature
from knownby.io.dtypes import to_strings
from knownby.models.policy import get_capacity_groups
from knownby.serving.batches import Batch
from knownby.serving.prediction_log import ENTITY, QUEUED
from knownby.serving.row_index import ALLOWANCE, IS_CLAIMED, ROW_COUNT, STARTS_COOLDOWN


def fill_queue(batch: Batch, rank: Ints, eligible: Mask) -> pl.DataFrame:
    """Return which `eligible` rows are `queued` and, with a cooldown, which are `resting` in it.

    The slot of an entity in cooldown goes to the next in rank. With `actions`, only a recorded
    action starts a cooldown, so that an entity that nobody reached is queued again.
    """
    spec, rows = batch.data.spec, batch.rows
    cooldown, groups = spec.policy.cooldown, get_capacity_groups(rows, spec)
    queued, in_cooldown = np.zeros((2, rows.height), np.bool_)
    if eligible.any():
        earlier = _select_same_groups(batch, groups)
        order = np.lexsort((rank, groups))
        order = _drop_duplicates(batch, order[eligible[order]], earlier)
        slots = _count_free_slots(batch, groups, earlier)
        if cooldown is None and min(slots.values()) >= len(order):
            queued[order] = True
        elif cooldown is None:
            ordered = pl.DataFrame({"group": groups[order]})
            position, group = pl.int_range(pl.len()).over("group"), pl.col("group")
            fits = ordered.select(position < group.replace_strict(slots, return_dtype=pl.Int64))
            queued[order] = fits.to_series().to_numpy()
        else:
            queued, in_cooldown = _fill_with_cooldown(batch, order, groups, slots, cooldown)
    return pl.DataFrame({"queued": queued} | ({"resting": in_cooldown} if cooldown else {}))


def has_recent_action(data: Dataset, rows: pl.DataFrame, within: int) -> Mask:
    """Return whether each row's entity had a known action in the last `within`."""
    source = str(data.spec.policy.actions)
    count = make_window_feature(
        EventStream(source, by=data.spec.get_join_keys(source)), "count", within
    )
    return (build_features(data, [count], rows).to_series() > 0).to_numpy()


def _select_same_groups(batch: Batch, groups: Ints) -> pl.DataFrame:
    """Return the rows of other batches that compete in `groups`, each with its `group`."""
    if batch.history.is_empty():
        return batch.history.hstack([pl.Series("group", groups[:0])])
    time = batch.rows[TIME].to_numpy()
    is_near = pl.col(TIME).is_between(time.min() - 2 * DAY, time.max() + 2 * DAY)
    earlier = batch.history.filter(IS_CLAIMED, is_near)
    earlier = earlier.with_columns(group=get_capacity_groups(earlier, batch.data.spec))
    return earlier.filter(pl.col("group").is_in(np.unique(groups).tolist()))


def _drop_duplicates(batch: Batch, order: Ints, earlier: pl.DataFrame) -> Ints:
    """Keep the first row of each id in `order`, unless that id already has a slot."""
    spec = batch.data.spec
    if not (spec.rows.id or spec.is_panel) or len(order) + earlier.height < 2:
        return order
    names = compute_identities(batch.rows, spec)[NAME].gather(order)
    is_new = names.is_first_distinct() & ~names.is_in(earlier.filter(QUEUED)[NAME].implode())
    return np.compress((is_new | (names == "")).to_numpy(), order)


def _count_free_slots(batch: Batch, groups: Ints, earlier: pl.DataFrame) -> dict[int, int]:
    """Return the slots of each group that no other batch has used.

    A fraction is rounded down. A group for which that gives 0 gets one slot, if the remainders of
    all batches so far add up to one.
    """
    policy = batch.data.spec.policy
    sizes: dict[int, int] = dict(np.transpose(np.unique(groups, return_counts=True)).tolist())
    if not policy.capacity:
        return sizes
    totals = earlier.group_by("group").agg(pl.col(ROW_COUNT, QUEUED).sum()).rows()
    used = defaultdict(int, {group: count for group, _, count in totals})
    if policy.fraction is None:
        return {g: max(policy.top - used[g], 0) if policy.top else n for g, n in sizes.items()}
    scored = defaultdict(int, {group: count for group, count, _ in totals})
    slots = {
        group: max(_round_down(policy.fraction * (size + scored[group])) - used[group], 0)
        for group, size in sizes.items()
    }
    credit = batch.history.filter(IS_CLAIMED).select((pl.col(ALLOWANCE) - pl.col(QUEUED)).sum())
    spare = _round_down(credit.item() + policy.fraction * len(groups)) - sum(slots.values())
    for group, count in slots.items():
        change = max(spare, -count) if spare <= 0 else int(count + used[group] == 0)
        slots[group], spare = count + change, spare - change
    return slots


def _round_down(value: float) -> int:
    return math.floor(round(value, 6))  # 0.29 * 100 is slightly below 29.


def _fill_with_cooldown(
    batch: Batch, order: Ints, groups: Ints, slots: dict[int, int], cooldown: int
) -> tuple[Mask, Mask]:
    spec, rows = batch.data.spec, batch.rows
    time, entities = rows[TIME].to_numpy(), to_strings(rows[spec.entity_columns[0]]).to_list()
    queued, in_cooldown = np.zeros((2, rows.height), np.bool_)
    queue_times: dict[str, list[int]] = defaultdict(list)
    if spec.policy.actions:
        in_cooldown[order] = has_recent_action(batch.data, rows, cooldown)[order]
    else:
        is_near = pl.col(TIME).is_between(time.min() - cooldown, time.max() + cooldown)
        started = batch.history.filter(STARTS_COOLDOWN, is_near)
        # A row that was queued from a file does not put itself in cooldown.
        own = started.remove(IS_CLAIMED).join(compute_identities(rows, spec), on=[TIME, NAME])
        for entity, start in started.join(own, [TIME, NAME], "anti").select(ENTITY, TIME).rows():
            queue_times[entity].append(start)
    taken: set[tuple[int, str]] = set()
    for row in order[~in_cooldown[order]].tolist():
        group, entity = groups[row], entities[row]
        is_recent = any(abs(time[row] - start) < cooldown for start in queue_times[entity])
        if is_recent or (group, entity) in taken:
            in_cooldown[row] = True
        elif slots[group]:
            slots[group] -= 1
            queued[row] = True
            taken.add((group, entity))
            queue_times[entity] += [] if spec.policy.actions else [int(time[row])]
    return queued, in_cooldown
