"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all, and prints a table."""

import argparse
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Comparison

STANDALONE_MODULES = ("delivery", "fallback", "forecast_specs", "gate", "refits", "scale", "specs")
"""Benchmarks without a peer, run as `python -m benchmarks.NAME`."""
HEADER = ("Work", "Peer", "Seconds", "CPU", "Ratio", "Target", "Peak MB", "Results agree", "Met")


def format_cells(comparison: Comparison) -> tuple[str, ...]:
    sides = list(filter(None, (comparison.ours, comparison.theirs)))
    return (
        comparison.workload,
        comparison.peer,
        " / ".join(f"{side.seconds:.3g}" for side in sides),
        " / ".join(f"{side.cpu_seconds:.3g}" for side in sides),
        f"{comparison.ratio:.3g}" if comparison.theirs else "",
        f"{comparison.target:g}" if comparison.target else "",
        " / ".join(f"{side.memory_bytes / 1e6:,.0f}" for side in sides),
        {True: "yes", False: "NO", None: ""}[comparison.agree],
        "NO" if not comparison.meets_target else "yes" if comparison.target else "",
    )


def format_table(comparisons: list[Comparison]) -> str:
    lines = [HEADER, *map(format_cells, comparisons)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    padded = (map(str.ljust, line, widths, strict=True) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def main() -> int:
    modules = {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])}
    benchmark_names = sorted(modules - {"__main__", "harness", *STANDALONE_MODULES})
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", choices=benchmark_names)
    comparisons: list[Comparison] = []
    for name in parser.parse_args().names or benchmark_names:
        print(f"Running {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as directory:
            module = importlib.import_module(f"benchmarks.{name}")
            for comparison in module.run_benchmark(Path(directory)):
                print(" | ".join(format_cells(comparison)), file=sys.stderr)
                comparisons.append(comparison)
    print(format_table(comparisons))
    return 0 if all(comparison.meets_target for comparison in comparisons) else 1


if __name__ == "__main__":
    sys.exit(main())
