"""Adapt a document's next command, given without options, to the CLI or to Python."""

import re
import shlex
from collections.abc import Callable, Mapping

_COMMAND_PATTERN = re.compile(r"knownby (\w+)((?: [^\s,;]+)*)")


def append_options(step: str, get_options: Callable[[str], Mapping[str, str]]) -> str:
    """Append `get_options(command_name)` to each command in `step`."""

    def extend_command(match: re.Match[str]) -> str:
        words = (word for pair in get_options(match[1]).items() for word in pair)
        return f"{match[0]} {shlex.join(words)}".rstrip()

    return _COMMAND_PATTERN.sub(extend_command, step)


def to_python_call(step: str) -> str:
    """Convert commands to calls: `knownby promote --refit` to `project.promote(refit=True)`."""

    def format_call(match: re.Match[str]) -> str:
        name = match[1]
        if name == "try":
            return "project.try_({KEY: VALUE})"
        words, *flags = match[2].split(" --")
        arguments = [f'"{word}"' for word in words.split()] + [f"{flag}=True" for flag in flags]
        return f"project.{name}({', '.join(arguments)})"

    # The demo's step names a spec, because the user has no `Project` instance yet.
    return step if "--spec" in step else _COMMAND_PATTERN.sub(format_call, step)
