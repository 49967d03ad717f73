"""Announce new failures, recoveries and changes of champion through Apprise."""

import logging
from collections.abc import Iterator

lazy import apprise

from knownby.commands.context import CommandContext
from knownby.durations import format_timestamp
from knownby.errors import BadInput
from knownby.findings import Finding
from knownby.io.databases import expand_url
from knownby.serialization import hash_values
from knownby.store.events import PromoteEvent, RollbackEvent
from knownby.store.ledger import encode_body
from knownby.store.locking import lock_store
from knownby.store.status import AlertEvent

MAX_UNSENT_LINES = 100
_CHECKING_STEPS = ("score", "monitor")
_FAILED, _RECOVERED = "Failed", "Recovered"


def send_alerts(context: CommandContext, failures: list[Finding]) -> list[Finding]:
    """Send what changed since the last call, and return a failure for each URL that did not get it.

    `failures` are all that are open. This takes the ledger's lock and commits by itself, so that
    neither a retried transaction nor a concurrent job sends twice. The transaction of `context`
    must therefore write nothing.
    """
    if not (urls := context.spec.alerts.urls):
        return []
    directory, now, problems = context.store.directory, context.store.now, []
    title = f"knownby: {context.inputs.directory.name}/{context.resolved.name}"
    with lock_store(directory, now) as store:
        previous = store.find_last(AlertEvent) or AlertEvent([], 0, {}, as_of=0)
        current = _list_open_failures(previous.failures, failures)
        changes: list[PromoteEvent | RollbackEvent] = store.list_events(PromoteEvent, RollbackEvent)
        new_changes = [change for change in changes if change.number > previous.last_change]
        lines = [
            *_describe_failures(previous.failures, current, context.service_time),
            *_describe_changes(new_changes if previous.number else new_changes[-1:]),
        ]
        unsent = {}
        for position, url in enumerate(urls, 1):
            key = hash_values(url)[:16]
            pending = [*previous.unsent.get(key, [])[-MAX_UNSENT_LINES:], *lines]
            if pending and (cause := _send_message(url, title, pending)):
                unsent[key] = pending
                message = f"{cause} The next `knownby nightly` sends the alert again."
                problems.append(Finding("alert", "fail", f"url {position}", message))
        last_change = changes[-1].number if changes else 0
        event = AlertEvent(current, last_change, unsent, as_of=context.service_time)
        if encode_body(event) != encode_body(previous):
            store.append(event)
    return problems


def _get_cause(finding: Finding) -> str:
    return f"{finding.code} ({finding.column})" if finding.column else finding.code


def _list_open_failures(announced: list[Finding], failures: list[Finding]) -> list[Finding]:
    """Return one failure for each cause. A check that could not run has not recovered."""
    current = {_get_cause(finding): finding for finding in reversed(failures)}
    is_unchecked = any(f.code == "step" and f.column in _CHECKING_STEPS for f in failures)
    kept = {
        _get_cause(finding): finding
        for finding in announced
        if _get_cause(finding) in current or (is_unchecked and finding.code != "step")
    }
    return [finding for _, finding in sorted((current | kept).items())]


def _describe_failures(before: list[Finding], after: list[Finding], time: int) -> Iterator[str]:
    date = format_timestamp(time)[:10]
    yield from (
        f"{_FAILED} on {date}: {_get_cause(f)}. {f.message}" for f in after if f not in before
    )
    yield from (f"{_RECOVERED} on {date}: {_get_cause(f)}." for f in before if f not in after)


def _describe_changes(changes: list[PromoteEvent | RollbackEvent]) -> Iterator[str]:
    for event in changes:
        if isinstance(event, RollbackEvent):
            previous, reason = event.rollback.previous, "It is a rollback."
        elif event.promotion.previous:
            previous = event.promotion.previous
            reason = event.promotion.override or event.decision.reason
        else:
            continue
        date = format_timestamp(event.as_of)[:10]
        yield f"New champion on {date}: {event.model} replaces {previous}. {reason}"


def _send_message(url: str, title: str, lines: list[str]) -> str | None:
    """Return why the message was not sent, in words that contain no part of `url`."""
    try:
        expanded, _ = expand_url(url, "[alerts]")
    except BadInput as error:
        return str(error)
    kind = apprise.NotifyType.INFO
    if any(line.startswith(_FAILED) for line in lines):
        kind = apprise.NotifyType.FAILURE
    elif any(line.startswith(_RECOVERED) for line in lines):
        kind = apprise.NotifyType.SUCCESS
    # Apprise and urllib3 log the paths of URLs, which hold tokens.
    disabled_level = logging.root.manager.disable
    logging.disable()
    try:
        asset = apprise.AppriseAsset(async_mode=False, interpret_emojis=False)
        notifier = apprise.Apprise(asset=asset)
        if not notifier.add(expanded):
            return "Apprise does not accept this entry of [alerts] urls. Correct it."
        if not notifier.notify("\n".join(lines), title, kind, apprise.NotifyFormat.TEXT):
            return "The service at this entry of [alerts] urls was unreachable, or refused it."
    except Exception as error:  # Its message may quote the URL.
        return f"Apprise raised {type(error).__name__} for this entry of [alerts] urls."
    finally:
        logging.disable(disabled_level)
    return None
