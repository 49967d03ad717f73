"""Prompt for missing `init` options if stdin is a terminal."""

import sys
from collections.abc import Callable
from typing import Any

from knownby.commands.init import AmbiguousAbsence
from knownby.durations import is_duration
from knownby.errors import AmbiguousTask, BadInput
from knownby.result import Result

TASK_BY_REPLY = frozendict(classes="multiclass", amounts="regression")


def run_init(init: Callable[..., Result], options: dict[str, Any]) -> Result:
    """Call `init` with `options`, and prompt for the required ones that are missing."""
    options = _prompt_for_missing(options)
    try:
        return init(**options)
    except AmbiguousAbsence as error:
        if not sys.stdin.isatty():
            raise
        question = f"{error.cause} Is the label of such a period zero or missing?"
        return init(**options, absent=_prompt_user("--absent", question).lower())
    except AmbiguousTask:
        if not sys.stdin.isatty():
            raise
    reply = _prompt_user(
        "--task", f"Are the values of '{options['target']}' classes or amounts?"
    ).lower()
    tasks = (task for name, task in TASK_BY_REPLY.items() if name.startswith(reply))
    return init(**options, task=next(tasks, reply))


def _prompt_for_missing(options: dict[str, Any]) -> dict[str, Any]:
    time = options.get("time") or [_prompt_user("--time", "Which column holds each row's time?")]
    replies = {"time": time if time[1:] else time[0]}
    replies["target"] = options.get("target") or _prompt_user(
        "--target", "Which column is to be predicted?"
    )
    if entity := options.get("entity"):
        replies["entity"] = entity if entity[1:] else entity[0]
    if not options.keys() & {"known_at", "delay", "horizon"}:
        question = "When does a label arrive: at the time in which column, or after what delay?"
        reply = _prompt_user("--known-at or --delay", question)
        replies["delay" if is_duration(reply) else "known_at"] = reply
    return options | replies


def _prompt_user(option: str, question: str) -> str:
    if sys.stdin.isatty():
        print(question, end=" ", file=sys.stderr, flush=True)
        if reply := sys.stdin.readline().strip():
            return reply
    raise BadInput(f"{option} is missing.", question)
