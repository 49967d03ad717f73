"""Find a start of the test that leaves mature labels on both sides of it."""

from contextlib import suppress
from dataclasses import replace

from knownby import clock
from knownby.arrays import Mask
from knownby.data.dataset import Dataset
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.io.timestamps import parse_timestamp
from knownby.store.events import Holdout
from knownby.training.folds import make_folds, prepare_development

MATURE_TEST_FRACTIONS = (0.2, 0.1, 0.05, 0.01)


def suggest_test_start(data: Dataset, holdout: Holdout, mature: Mask) -> str | None:
    """Return a value of `[split] test` whose folds can be fitted and whose test can be scored."""
    time = data.time[mature]
    for fraction in MATURE_TEST_FRACTIONS if len(time) else ():
        timestamp = format_timestamp(clock.find_split_time(time, fraction))
        for text in (timestamp[:10], timestamp):
            start = parse_timestamp(text, data.zone, argument_name="[split] test")
            with suppress(BadInput):
                moved = replace(holdout, start=start)
                development = prepare_development(data.filter_before(start), moved)
                make_folds(development)
                # A bare date is too coarse if it doubles the test.
                is_close = (time >= start).mean() < 2 * fraction or text == timestamp
                if is_close and mature[development.select_test_rows(data)[1]].any():
                    return text
    return None
