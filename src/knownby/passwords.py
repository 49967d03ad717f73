"""Reject literal passwords in stored values, and redact them from errors."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from knownby.errors import BadInput, KnownbyError

URL_VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL_BODY = re.compile(r"""(?<=\w://)[^\s'",][^\s'"]*""")
_KEYWORD = r"(?:password|passwd|pwd)"
# In `host:5432/db?user=name@server`, the text between the colon and the @ is not a password.
_USER = r"[^/:]*:(?!\d+/[^@\s]*\?)"
_CONNECTION_KEY = r"\b(?:host|hostaddr|port|user|dbname|server|database|uid|dsn|driver)\s*="
_PAIR_VALUE = r"\s*(?:'[^']*'|\{[^}]*\}|[^\s;]+)[\s;]+"

_IN_ANY_STRING = (
    rf"(?s)^\s*[\w+:]+://{_USER}(.*)@",
    rf"\w://(?=\S*@){_USER}(\S*)@",
    rf"\w://\S*[?&;]\w*{_KEYWORD}=([^&;\s]*)",
    # SQL may compare a column `pwd`, so the keyword must be adjacent to a connection parameter.
    rf"{_CONNECTION_KEY}{_PAIR_VALUE}(?:\w+\s*={_PAIR_VALUE}){{0,8}}{_KEYWORD}\s*=\s*([^;\s]*)",
    rf"\b{_KEYWORD}\s*=({_PAIR_VALUE}){_CONNECTION_KEY}",
)
_IN_ADDRESS = (r"^[^/:]*:(?![/\\])(.*)@", rf"{_KEYWORD}\s*=\s*([^&;\s]*)")
_IN_MESSAGE = (
    r":/+[^/:\s]*:(.*)@",  # pathlib reduces :// to :/.
    r"[^\s:]:(?![/\\])(\S+)@",
    rf"""{_KEYWORD}(?:["']?\s*=|["']\s*:)\s*(.+)""",
)


def refuse_password(text: str, location: str, *, is_address: bool = False) -> None:
    """Raise `BadInput` if `text` contains a URL or connection string with a literal password.

    `is_address` says that all of `text` is an address, so that it needs no scheme to match.
    """
    for pattern in _IN_ANY_STRING + (_IN_ADDRESS if is_address else ()):
        if any(_is_literal(match[1]) for match in re.finditer(pattern, text, re.IGNORECASE)):
            raise BadInput(
                f"{location} holds a password, which could be stored or displayed.",
                "Remove it. In a url, write ${NAME} and set that environment variable.",
            )


def redact_passwords(message: str) -> str:
    """Replace everything in `message` that may be a literal password with `***`."""

    def redact_match(match: re.Match[str]) -> str:
        if not _is_literal(match[1]):
            return match[0]
        source = match.string
        return f"{source[match.start() : match.start(1)]}***{source[match.end(1) : match.end()]}"

    for pattern in _IN_MESSAGE:
        message = re.sub(pattern, redact_match, message, flags=re.IGNORECASE)
    return message


def redact_secrets(message: str, secrets: Iterable[str]) -> str:
    """Redact token by token, because a driver may quote any fragment of an invalid URL."""
    tokens = {token for secret in secrets for token in re.findall(r"\w+", secret)}
    return re.sub(r"\w+", lambda token: "***" if token[0] in tokens else token[0], message)


@contextmanager
def redact_errors() -> Iterator[None]:
    """Redact any exception raised in the block, and unlink chained ones with a password."""
    try:
        yield
    except BaseException as error:
        _redact_error(error)
        raise


@contextmanager
def redact_urls() -> Iterator[None]:
    """Redact all of each URL in a `BadInput` from the block, since any part may be a token."""
    try:
        yield
    except BadInput as error:
        cause, fix = (_URL_BODY.sub("***", text) for text in (error.cause, error.fix))
        raise type(error)(cause, fix) from None


def _redact_error(error: BaseException) -> None:
    if isinstance(error, KnownbyError):
        error.cause, error.fix = redact_passwords(error.cause), redact_passwords(error.fix)
        error.args = (f"{error.cause} {error.fix}".strip(),)
    elif _has_password(error):
        error.args = (redact_passwords(str(error)),)
        if isinstance(error, OSError) and error.filename:
            error.filename = redact_passwords(str(error.filename))
    if error.__suppress_context__:
        error.__context__ = None
    if any(map(_has_password, _list_chained(error))):
        error.__cause__ = error.__context__ = None


def _list_chained(error: BaseException) -> list[BaseException]:
    chain = [error]
    for link in chain:
        chain += [e for e in (link.__cause__, link.__context__) if e is not None and e not in chain]
    return chain[1:]


def _has_password(error: BaseException) -> bool:
    return redact_passwords(str(error)) != str(error)


def _is_literal(value: str) -> bool:
    return bool(URL_VARIABLE.sub("", value).strip("'\"; "))
