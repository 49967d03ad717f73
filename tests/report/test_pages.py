"""Browser tests of the pages that the commands write."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import simulated

PHONE_WIDTH = 360
MAX_PAGE_BYTES = 3_000_000


def run_workflow(project, directory, train_time, score_time):
    """Run the commands. Return (page, expected headline) pairs and the dossier's paths."""
    results = {
        "run": project.run(as_of=train_time),
        "log": project.log(out=directory / "log.html"),
        "explain": project.explain(seeds=2, as_of=train_time),
        "final": project.final(as_of=train_time),
    }
    project.promote(as_of=train_time)
    results |= {
        "score": project.score(catch_up=True, as_of=score_time),
        "monitor": project.monitor(as_of=score_time),
        "drill": project.drill(as_of=score_time),
        "replay": project.replay(start=0.8, policy=["never", "every:14d"], as_of=score_time),
        "report": project.report(dossier=True),
    }
    pages = [
        (directory / "log.html" if name == "log" else Path(result.report), result.document.headline)
        for name, result in results.items()
    ]
    return pages, [Path(path) for path in results["report"].documents]


@pytest.fixture(scope="module")
def queue_pages(tmp_path_factory):
    """Pages with cards, grouped by a column of thousands of long categories without spaces."""
    directory, rows = tmp_path_factory.mktemp("queue"), 3000
    callers = np.random.default_rng(0).integers(9000, size=rows)
    jobs = simulated.make_jobs(rows, every=0.8).with_columns(
        caller=pl.Series([f"caller_{'x' * 60}_{number}" for number in callers])
    )
    assert jobs["caller"].n_unique() > 2000
    policy = {"capacity": 0.2, "groups": ["crew", "caller"]}
    project = simulated.make_project(
        directory, simulated.JOBS, jobs, policy=policy, split={"folds": 2}
    )
    return run_workflow(project, directory, simulated.get_day(80), simulated.get_day(100))


@pytest.fixture(scope="module")
def forecast_pages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forecast")
    project = simulated.make_project(
        directory, simulated.DEMAND, simulated.make_demand(35), split={"folds": 2}
    )
    return run_workflow(project, directory, simulated.get_day(28), simulated.get_day(34))


@pytest.fixture(scope="module", params=["queue_pages", "forecast_pages"])
def workflow_pages(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def phone_page(open_page):
    """One tab for all of a test's pages, since opening a tab takes longer than filling it."""
    return open_page("", PHONE_WIDTH)


def read_headline(page, path):
    """Assert that the headline comes first and the page fits a phone, and return the headline."""
    assert path.stat().st_size < MAX_PAGE_BYTES, path.name
    shutil.copy(path, Path.from_uri(page.url))
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH, path.name
    headline = page.locator("main header h1")
    box = headline.bounding_box()
    assert box["y"] < 100, path.name
    assert box["y"] + box["height"] < page.viewport_size["height"], path.name
    return headline.inner_text()


def test_each_page_leads_with_its_conclusion_and_fits_a_phone(workflow_pages, phone_page):
    pages, _ = workflow_pages
    for path, headline in pages:
        assert read_headline(phone_page, path) == headline.replace("`", "")


def test_each_dossier_document_leads_with_its_conclusion_and_fits_a_phone(
    workflow_pages, phone_page
):
    _, documents = workflow_pages
    assert len(documents) == 6
    for path in documents:
        headline = read_headline(phone_page, path)
        assert not headline.startswith("Gap")
        assert headline.endswith(".")
