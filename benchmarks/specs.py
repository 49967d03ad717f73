"""`run` then `final` on each public spec, unmodified, through the command line.

`python -m benchmarks.specs DATA` prints each test score, the best baseline's, and the run time.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import measure_command

KNOWNBY = Path(sys.executable).with_name("knownby")
NAMES = ("electricity", "bikes", "seoul", "tickets", "machines", "retail")
NAMES += ("invoices-repurchase", "invoices-demand", "posts", "hotel")


def measure_spec(spec):
    with tempfile.TemporaryDirectory() as store:
        run, final = (
            measure_command(KNOWNBY, command, "--spec", spec, "--store", store, "--json")
            for command in ("run", "final")
        )
    output = json.loads(final.result)
    baseline = f"{output['baselines'][output['baseline']]:.4g} {output['baseline']}"
    cells = spec.stem, output["metric"], f"{output['score']:.4g}", baseline, output["verdict"]
    return f"| {' | '.join(cells)} | {run.seconds + final.seconds:.0f} |"


if __name__ == "__main__":
    for name in NAMES:
        print(measure_spec(Path(sys.argv[1]).resolve().parent / f"specs/{name}.toml"), flush=True)
