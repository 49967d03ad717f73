import uuid
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from texts import make_sentences

from knownby.features.text import is_text, tokenize_text

ROW_COUNT = 300
CLASSES = np.arange(ROW_COUNT) % 3
SENTENCES = make_sentences(CLASSES)
TIMES = [datetime(2024, 1, 1) + timedelta(hours=31 * index) for index in range(ROW_COUNT)]
HEX = [np.random.default_rng(index).bytes(16).hex() for index in range(ROW_COUNT)]
TEXTS = {
    "sentences": SENTENCES,
    "documents": SENTENCES + (" " + SENTENCES.reverse()) + " and so on" * 600,
    "urls": "https://example.com/" + make_sentences(CLASSES, separator="-"),
    "paths": make_sentences(CLASSES, separator="\\"),
    "chinese": make_sentences(
        CLASSES, 0, ("正常", "不明", "故障"), list("的一是在有人这中大为"), ""
    ),
    "mostly_missing": SENTENCES.extend_constant(None, 5000),
    "mostly_default": SENTENCES.clone().extend_constant("no comment", 5000),
    "categorical": SENTENCES.cast(pl.Categorical),
}
OTHERS = {
    "uuids": [str(uuid.UUID(value)) for value in HEX],
    "spaced_codes": [" ".join(value[i : i + 4] for i in range(0, 24, 4)) for value in HEX],
    "numbered_names": [f"Second level support group {index}" for index in range(ROW_COUNT)],
    "numbered_urls": [f"https://example.com/orders/{index}" for index in range(ROW_COUNT)],
    "addresses": make_sentences(CLASSES, separator=".") + "@example.com",
    "category_names": SENTENCES.head(40).gather(np.arange(2000) % 40),
    "person_names": SENTENCES.str.head(11),
    "iso_times": [str(time) for time in TIMES],
    "written_times": [f"{time:%A the %d of %B %Y at %I:%M %p}" for time in TIMES],
    "blank": [" "] * ROW_COUNT,
    "missing": pl.Series([None] * ROW_COUNT, dtype=pl.String),
    "numbers": np.arange(ROW_COUNT),
}


@pytest.mark.parametrize("name", [*TEXTS, *OTHERS])
def test_only_free_text_is_detected(name):
    assert is_text(pl.Series((TEXTS | OTHERS)[name])) == (name in TEXTS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Disk FULL, again?", ["disk", "full", ",", "again", "?"]),
        ("a.io/x_1", ["a", ".", "io", "/", "x", "_", "1"]),
        ("Cafe\u0301 \uff21\uff22", ["café", "ab"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("新iPhone发布", ["新", "iphone", "发", "布"]),
        ("น้ำดี", ["น้ํ", "า", "ดี"]),
        ("\x1b\x00 ", []),
        (None, []),
    ],
)
def test_tokens_follow_the_script(text, expected):
    assert tokenize_text(pl.Series([text])).to_list() == [expected]
