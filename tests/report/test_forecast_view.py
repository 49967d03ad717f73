import math

from knownby.report.charts import build_line_plot
from knownby.report.document import Document, Lines, Table
from knownby.report.html import render_page
from knownby.report.views.forecast import build_forecast_sections, describe_forecast
from knownby.results.summary import ForecastSummary, SeriesPath, StepScore

PATH = SeriesPath(
    "<b>/2",
    "largest",
    [("2024-01-01", 4.0), ("2024-01-02", 5.0), ("2024-01-03", 6.0)],
    [("2024-01-02", 5.0, 2.0, 8.0), ("2024-01-03", 5.0, 0.0, 10.0)],
)


def make_summary(horizon, bias=0.031, coverage=0.88):
    steps = [StepScore(9, 0.5, 0.7, bias, coverage, coverage, n + 1) for n in range(horizon)]
    return ForecastSummary(steps[0], 0.9, 3, 3, steps, [PATH])


def test_a_long_horizon_has_a_short_table_and_full_charts():
    _, table, *charts = build_forecast_sections(make_summary(28), "rmsse")[0].blocks
    assert [row[0] for row in table.rows] == [1, 5, 9, 13, 16, 20, 24, 28]
    assert [chart.y for chart in charts] == ["rmsse", "coverage", "pinball loss"]
    assert all(len(points) == 28 for chart in charts for points in chart.series.values())


def test_one_step_has_one_row_and_no_chart():
    _, table = build_forecast_sections(make_summary(1), "rmsse")[0].blocks
    assert isinstance(table, Table)
    assert table.rows == [[1, 0.5, 0.7, "+3.1%", "88.0%", 0.88]]


def test_the_bias_is_always_stated():
    assert "bias is +3.1%. The 90% interval covers 88.0%" in describe_forecast(make_summary(2))
    assert describe_forecast(make_summary(2, math.nan, None)).endswith("since every label is 0.")


def test_a_band_extends_the_axis_and_is_drawn():
    section = build_forecast_sections(make_summary(2), "rmsse")[1]
    (chart,) = section.blocks
    assert isinstance(chart, Lines)
    assert build_line_plot(chart).band_outline == [(50, 80), (100, 100), (100, 0), (50, 20)]
    page = render_page(Document("Test", "Headline", "good", sections=[section]))
    assert 'points="50.0,80.0 100.0,100.0 100.0,0.0 50.0,20.0 "' in page
    assert "&lt;b&gt;/2" in page
