import io
import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from knownby.findings import Finding
from knownby.report import charts
from knownby.report.document import (
    Bar,
    Bars,
    Document,
    Findings,
    Lines,
    Pairs,
    Section,
    Span,
    Spans,
    Table,
    Text,
    format_column,
    format_number,
    split_code_spans,
)
from knownby.report.html import render_fragment, render_page
from knownby.report.terminal import print_document, render_text

DASH = "\N{EN DASH}"
JANUARY, MARCH = "2024-01-01", "2024-03-01T00:00:00Z"


def make_document(*blocks):
    return Document("run", "The model wins.", "good", sections=[Section("Scores", blocks, True)])


def make_finding(status, code="drift"):
    return Finding(code, status, None, "It moved.")


def make_document_with_text(text):
    """Return a document with `text` in every string field."""
    blocks = [
        Text(f"{text} `{text}`", "warn"),
        Pairs({text: text}),
        Table([text, "score"], [[text, 0.5]], highlighted=[0]),
        Findings([Finding(text, "fail", text, text)]),
        Lines({text: [(JANUARY, 1), (MARCH, 2)]}, text, f"{text}.", markers={text: [MARCH]}),
        Bars([Bar(text, 1, text, 0.5, 2), Bar("other", 2)], text),
        Spans([Span(text, text, JANUARY, MARCH)]),
    ]
    return Document(text, text, "bad", [text], [Section(text, blocks, brief=True)], text)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.75268, "0.7527"),
        (28.3149, "28.31"),
        (9.99996, "10.00"),
        (-1234.5678, "-1,235"),
        (0.000031, "0.000031"),
        (3e-12, "3.00e-12"),
        (-0.0, "0"),
        (36249, "36,249"),
        (None, "not defined"),
        (math.nan, "not defined"),
        (math.inf, "inf"),
        (True, "yes"),
        ("00123", "00123"),
    ],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


def test_a_column_has_common_decimals():
    assert format_column([41.27, 101.5, None, -1e-17]) == ["41.27", "101.50", DASH, "0.00"]


def test_an_unpaired_backtick_is_text():
    assert split_code_spans("a `b` c`d") == [("a ", False), ("b", True), (" c`d", False)]


def test_the_page_module_loads_no_library_until_it_renders():
    code = "import sys, knownby.report.html; assert not {'jinja2', 'rich'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_terminal_has_the_conclusion_the_brief_sections_and_the_next_step():
    table = Table(["name", "MAE", "rows"], [["boosting", 41.27, 13903], ["svm", None, 0]], [0])
    findings = Findings([make_finding("pass"), make_finding("skip"), make_finding("fail", "leak")])
    sections = [
        Section("Scores", [Bars([Bar("a", 1)], "MAE"), table, findings], brief=True),
        Section("Only a chart", [Spans([])], brief=True),
        Section("Details", [Text("Only on the page.")]),
    ]
    document = Document("run", "The model wins.", "good", ["By far."], sections, "knownby final")
    assert render_text(document).splitlines() == [
        "The model wins.",
        "By far.",
        "",
        "Scores",
        "  name        MAE    rows",
        "> boosting  41.27  13,903",
        f"  svm           {DASH}       0",
        "",
        "  fail  leak: It moved.",
        "  skip  drift: It moved.",
        "  1 other check passed.",
        "",
        "Next: knownby final",
    ]


def test_prose_and_tables_wrap_to_80_columns():
    wide = make_document(Text("word " * 50), Table(["a", "b"], [["語 " * 50, "word " * 30]]))
    text = render_text(wide)
    assert all(len(line) + line.count("語") <= 80 for line in text.splitlines())
    assert (text.count("word"), text.count("語")) == (80, 50)


def test_paths_and_commands_are_not_wrapped():
    path, command = "/my files" + "/long-name" * 12, "knownby try" + " a=b" * 30
    text = render_text(make_document(Pairs({"report": path}), Text(f"Now run `{command}`.")))
    assert path in text
    assert command in text


def test_text_is_never_markup_or_a_control_sequence():
    text = render_text(make_document_with_text("[red]:smile:[/]\x1b[2J\x9b\u202e"))
    assert text.count(r"[red]:smile:[/]\x1b[2J\x9b\u202e") == 13
    assert text.replace("\n", "").isprintable()


def test_a_terminal_without_unicode_still_gets_the_result():
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_document(make_document(Text("Zürich")), Console(file=file))
    assert b"Z?rich" in file.buffer.getvalue()


@pytest.mark.parametrize("render", [render_page, render_fragment])
def test_html_in_the_data_stays_text(open_page, render):
    text = """"'></title></style><script>throw 1</script><img src=x>{{ 7 * 7 }}"""
    page = open_page(render(make_document_with_text(text)))
    assert page.locator("script, img").count() == 0
    for selector in ["h1", "h2", "dd", "td", ".kb-label", ".kb-name", "footer code"]:
        assert page.locator(selector).first.inner_text() == text


@pytest.mark.parametrize("text", ["unbroken_" * 15, "many words " * 15])
def test_long_labels_fit_a_phone(open_page, text):
    page = open_page(render_page(make_document_with_text(text)), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_fragment_inherits_the_host_colour_and_does_not_restyle_the_host(open_page):
    host = "<body style='color: rgb(9, 8, 7)'><h1>a</h1><p class='kb-quiet'><code>b</code></p>"
    styles = """() => [...document.querySelectorAll('body, body > h1, body > p, body > p > *')]
        .map(getComputedStyle).map(style => [style.font, style.color, style.background])"""
    before = open_page(host).evaluate(styles)
    page = open_page(host + render_fragment(make_document_with_text("text")))
    assert page.evaluate(styles) == before
    assert page.locator("td").first.evaluate("td => getComputedStyle(td).color") == "rgb(9, 8, 7)"


@pytest.mark.parametrize(
    "block",
    [
        Lines({}, "week", "AUC"),
        Lines({"a": [], "b": [(JANUARY, None), (MARCH, math.nan)]}, "week", "AUC"),
        Bars([Bar("a", None), Bar("b", math.inf)], "AUC"),
        Spans([]),
        Table(["name"], []),
    ],
)
def test_an_empty_block_renders_a_placeholder(block):
    assert "othing to show" in render_page(make_document(block))


def test_single_points_are_drawn(open_page):
    point = Lines({"a": [(JANUARY, 0.0)], "b": [(JANUARY, None)]}, "week", "AUC")
    others = Bars([Bar("a", 0)], "MAE"), Spans([Span("fold", "train", MARCH, MARCH)])
    page = open_page(render_page(make_document(point, *others)))
    markers = page.locator("circle, .kb-track .kb-bar").all()
    assert [mark.is_visible() for mark in markers] == [True] * 3
    assert "b (no values)" in page.inner_text("figcaption")


def test_a_missing_value_breaks_the_line():
    points = [(4, 2.0), (1, 1.0), (2, 3.0), (3, None), (5, 1.0)]
    plot = charts.build_line_plot(Lines({"a": points}, "fold", "MAE"))
    assert [[x for x, _ in segment] for segment in plot.curves[0].segments] == [[0, 25], [75, 100]]


def test_a_long_series_is_downsampled_and_keeps_its_spike():
    chart = Lines({"a": [(x, 100 if x == 777 else x % 7) for x in range(10_000)]}, "x", "y")
    assert min(y for _, y in charts.build_line_plot(chart).curves[0].segments[0]) == 0
    assert len(render_page(make_document(chart))) < 30_000


@pytest.mark.parametrize(
    ("values", "dots"), [([0.75, 0.85], True), ([41, 142], False), ([-1, 2], False), ([3], False)]
)
def test_bars_start_at_zero_or_become_dots(values, dots):
    plot = charts.build_bar_plot(Bars([Bar("a", value) for value in values], "score"))
    assert plot.dots == dots
    assert dots or plot.x.low <= 0


@pytest.mark.parametrize(
    ("values", "labels"),
    [([0.1, 0.3], "0.10 0.15 0.20 0.25 0.30"), ([1, 3], "1 2 3"), ([0, 12e5], "0 0.2M 0.4M")],
)
def test_number_ticks_are_round(values, labels):
    assert " ".join(tick.label for tick in charts.build_number_axis(values).ticks).startswith(
        labels
    )


@given(st.lists(st.floats(-1e18, 1e18), min_size=1, max_size=3))
def test_a_number_axis_covers_its_values(values):
    axis = charts.build_number_axis(values)
    assert all(0 <= axis.to_percent(value) <= 100 for value in values)
    assert 2 <= len({tick.label for tick in axis.ticks}) == len(axis.ticks) <= charts.MAX_TICKS


@pytest.mark.parametrize(
    ("days", "labels"),
    [
        (1, ["00:00 20 Dec 2023", "06:00", "12:00", "18:00", "00:00 21 Dec 2023"]),
        (30, ["25 Dec 2023", "1 Jan 2024", "8 Jan", "15 Jan"]),
        (365, ["Jan 2024", "Mar", "May", "Jul", "Sep", "Nov"]),
        (3000, ["2024", "2026", "2028", "2030", "2032"]),
    ],
)
def test_time_ticks_follow_the_calendar(days, labels):
    start = datetime(2023, 12, 20, tzinfo=UTC)
    axis = charts.build_time_axis([start.timestamp(), (start + timedelta(days)).timestamp()])
    assert [f"{tick.label} {tick.context}".strip() for tick in axis.ticks] == labels


@given(st.floats(0, 2e9), st.floats(0, 9.5))
def test_any_period_has_a_few_ticks_inside_it(start, log_seconds):
    axis = charts.build_time_axis([start, start + 10**log_seconds])
    assert 1 <= len(axis.ticks) <= charts.MAX_TICKS
    assert all(0 <= axis.to_percent(tick.value) <= 100 for tick in axis.ticks)
