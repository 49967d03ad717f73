"""The command line. Each command calls `Project`, `check`, `compare` or `run_demo`."""

import atexit
import gc
import json
import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn
lazy from importlib.metadata import version

lazy from rich.console import Console
lazy from rich.progress import track

from knownby.cli.arguments import COMMANDS
from knownby.errors import BadInput, KnownbyError
from knownby.passwords import redact_errors
lazy from knownby import project
lazy from knownby.cli.prompts import run_init
lazy from knownby.demo import run_demo
lazy from knownby.execution.output import redirect_stdout_to_stderr
lazy from knownby.execution.progress import report_progress
lazy from knownby.report.steps import append_options
lazy from knownby.report.terminal import print_document
lazy from knownby.result import Result

_CLI_ONLY_OPTIONS = ("json", "version")
_PROJECT_PARAMETERS = ("spec", "store", "cluster")
_INHERITED_OPTIONS = ("--spec", "--store", "--as-of")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 on success, 1 for a failed check or a refusal, 2 for bad input."""
    if arguments is None:
        arguments = sys.argv[1:]
        if arguments[:1] in (["score"], ["predict"]):
            _defer_imports()
            _reduce_process_overhead()
    as_json = "--json" in arguments
    if arguments == ["--version"]:
        print(version("knownby"))
        return 0
    try:
        with redact_errors():
            options = vars(_build_parser().parse_args(arguments or ["--help"]))
        redirection = redirect_stdout_to_stderr() if as_json else nullcontext()
        with redact_errors(), report_progress(_show_progress), redirection:
            result = _run_command(options)
        if as_json:
            print(json.dumps(result.to_dict(), allow_nan=False), flush=True)
        else:
            document = result.document
            step = append_options(document.next, partial(_get_inherited_options, options))
            print_document(replace(document, next=step), Console())
    except SystemExit:
        raise
    except BaseException as error:  # A Polars panic does not derive from Exception.
        if os.environ.get("KNOWNBY_DEBUG"):
            raise
        message, status = _describe_error(error)
        print(f"Error: {message}", file=sys.stderr)
        if as_json and not isinstance(error, BrokenPipeError):
            print(json.dumps({"error": message}))
        return status
    return 0 if result.ok else 1


def _defer_imports() -> None:
    """Make imports lazy: LightGBM and skops import more of scikit-learn and SciPy than is used.

    The setting is process-wide, so only the CLI uses it. The two top-level modules stay eager, as
    they load shared libraries. Commands that fit models would resolve imports in several threads.
    """

    def allow_lazy_import(importer: str | None, *_: object) -> bool:
        package, _dot, module = (importer or "").partition(".")
        supports_lazy_imports = package == "knownby" or package in sys.stdlib_module_names
        return supports_lazy_imports or (package in {"sklearn", "scipy"} and bool(module))

    sys.set_lazy_imports_filter(allow_lazy_import)
    sys.set_lazy_imports("all")


def _reduce_process_overhead() -> None:
    """Skip work that a short process does not need. These settings are process-wide too."""
    # Commands limit BLAS to one thread, but its idle threads would spin after each import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Most objects come from imports and stay alive, so collections find little.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[:1].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


def _build_parser() -> ArgumentParser:
    description = "Models on time-ordered rows with late labels, using only what was known by then."
    parser = _Parser("knownby", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(
            name.rstrip("_"), help=command.help, description=command.help, allow_abbrev=False
        )
        subparser.set_defaults(command=name)
        for argument in command.arguments:
            subparser.add_argument(argument.name, **argument.options)
    return parser


def _run_command(parsed: dict[str, Any]) -> Result:
    options = {k: v for k, v in parsed.items() if v is not None and k not in _CLI_ONLY_OPTIONS}
    name = options.pop("command")
    if name == "demo":
        return run_demo(options.get("name", "fleet"), options.get("folder"))
    if name in {"check", "compare"}:
        return (project.check if name == "check" else project.compare)(**options)
    project_options = {key: options.pop(key) for key in _PROJECT_PARAMETERS if key in options}
    if name == "init":
        return run_init(project.Project(**project_options).init, options)
    method: Callable[..., Result] = getattr(project.Project(**project_options), name)
    return method(*options.pop("changes", ()), **options)


def _get_inherited_options(options: dict[str, Any], name: str) -> dict[str, str]:
    """Return the options that command `name` needs to use the same spec, store and as-of time."""
    command = COMMANDS.get(name) or COMMANDS[f"{name}_"]
    return {
        argument.name: value
        for argument in command.arguments
        if argument.name in _INHERITED_OPTIONS
        and (value := options.get(argument.dest))
        and value != argument.options.get("default")
    }


def _describe_error(error: BaseException) -> tuple[str, int]:
    match error:
        case KnownbyError():
            return str(error), error.exit_status
        case KeyboardInterrupt():
            return "Interrupted. The command was committed fully or not at all.", 130
        case MemoryError():
            return "Out of memory. Use fewer rows or columns, or a larger machine.", 1
        case OSError():
            prefix = f"{error.filename}: " if error.filename else ""
            return f"{prefix}{error.strerror or error}. Check the disk's space and permissions.", 1
    fix = "This is a bug in knownby. Set KNOWNBY_DEBUG=1 to get the traceback."
    return f"{type(error).__name__}: {error}. {fix}", 1


def _show_progress[T](steps: Iterable[T], title: str, total: int) -> Iterable[T]:
    if not sys.stderr.isatty():
        return steps
    return track(steps, title, total, console=Console(stderr=True), transient=True)
