"""The documented commands run, and every public name is documented."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from knownby.cli.arguments import COMMANDS
from knownby.spec import schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_page(page):
    return (ROOT / page).read_text()


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.DOTALL | re.MULTILINE)


def run_shell(script, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-ec", script],
        cwd=directory,
        env=os.environ | {"PATH": path, "PYTHON_CPU_COUNT": "default"},  # Uses several threads.
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, ""), process.stdout[-2000:]
    return process.stdout


def test_table_tutorial_and_cron_command_run(tmp_path):
    output = run_shell("".join(extract_code_blocks("docs/table.md", "sh")), tmp_path)
    assert output.count("\nBetter: ") == 2
    directory = tmp_path / "depot"
    command = re.search(r"&& (knownby .*?) >>", read_page("docs/recipes.md"))[1]
    run_shell(f"{command} --as-of 2025-10-22", directory)
    assert (directory / "queue.csv").read_text().count("\n") > 1


def test_fleet_tutorial_runs_and_shows_the_demo_spec(tmp_path):
    output = run_shell("".join(extract_code_blocks("docs/fleet.md", "sh")), tmp_path)
    assert output.startswith("Better: ")
    assert "not yet" in output
    assert "M01 is the champion again" in output
    written = tomllib.loads((tmp_path / "knownby-demo-fleet/knownby.toml").read_text())
    shown = tomllib.loads(extract_code_blocks("docs/fleet.md", "toml")[0])
    assert all(table.items() <= written[name].items() for name, table in shown.items())


def test_demand_tutorial_runs_and_shows_the_demo_spec(tmp_path):
    output = run_shell("".join(extract_code_blocks("docs/demand.md", "sh")), tmp_path)
    assert output.startswith("Better: ")
    assert "Forecast 8 series from the origin 2025-03-09 through 2025-03-16." in output
    assert "the bias is" in output
    directory = tmp_path / "knownby-demo-demand"
    written = tomllib.loads((directory / "knownby.toml").read_text())
    assert tomllib.loads(extract_code_blocks("docs/demand.md", "toml")[0]) == written
    initialized = tomllib.loads((directory / "mine.toml").read_text())
    assert all(initialized[name] == written[name] for name in written.keys() - {"split"})
    header, *lines = (directory / "forecast.csv").read_text().splitlines()
    assert header == "store,item,origin,day,step,prediction,q05,q50,q95,model"
    assert len(lines) == 8 * 7


def test_python_examples_run(tmp_path):
    (tmp_path / "examples.py").write_text("".join(extract_code_blocks("docs/python.md", "python")))
    output = run_shell(
        "".join(extract_code_blocks("docs/python.md", "sh")) + "python examples.py", tmp_path
    )
    assert "\nbetter 0." in output
    assert "\nbetter\n" in output


def test_notebook_promotes_its_pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for cell in json.loads(read_page("examples/pipeline.ipynb"))["cells"]:
        assert not cell.get("outputs")
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
    models = variables["project"].models()
    assert (models.champion, models.models[0]["name"]) == ("M01", "Pipeline")
    assert variables["predictions"]["job"].to_list() == variables["new_jobs"]["job"].to_list()


def test_python_reference_is_current():
    reference = runpy.run_path(ROOT / "docs/generate_reference.py")["render_reference"]()
    assert read_page("docs/reference.md") == reference, "Run python docs/generate_reference.py"


def test_readme_output_matches_its_commands(tmp_path, public_data):
    shutil.copy(public_data / "bikes/bikes.csv", tmp_path)
    lines = "".join(extract_code_blocks("README.md", "console")).splitlines()
    output = run_shell("\n".join(line[2:] for line in lines if line.startswith("$ ")), tmp_path)
    verdicts = [line for line in lines if line.startswith("Better")]
    assert len(verdicts) == 2
    # The last digits may differ on another processor.
    assert all(verdict.partition(" with ")[0] in output for verdict in verdicts)
    assert "M01 scored 24 rows" in output


def test_every_command_and_option_is_documented():
    page = read_page("docs/commands.md")
    for name, command in COMMANDS.items():
        assert re.search(rf"^\| `{name.rstrip('_')}\b", page, re.MULTILINE)
        assert not [
            argument.name
            for argument in command.arguments
            if argument.name.startswith("--") and argument.name not in page
        ]


def test_every_spec_key_is_documented():
    tables = [
        cls
        for cls in vars(schema).values()
        if isinstance(cls, type) and issubclass(cls, schema.SpecTable)
    ]
    keys = {key for table in tables for key in table.list_keys()}
    assert not [
        key
        for key in keys
        if not re.search(rf"[`\[]{key}\b|^{key} =", read_page("docs/spec.md"), re.MULTILINE)
    ]


def test_every_finding_code_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    raised = set(re.findall(r'Finding\(\s*"(\w+)"', source))
    described = re.findall(r"^### `(\w+)`", "".join(map(read_page, PAGES)), re.MULTILINE)
    assert raised <= set(described)
    assert all(f'"{code}"' in source for code in described)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = (page.parent / target if target else page).read_text()
        headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
        assert not anchor or anchor in {
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        }
