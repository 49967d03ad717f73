"""Validate SQL text and parse it into a Polars expression."""

import re
from itertools import accumulate

import polars as pl

from knownby.errors import BadInput
from knownby.io.dtypes import POLARS_ERRORS
from knownby.io.numbers import normalize_text
from knownby.io.parts import get_first_line

MAX_LENGTH = 10_000
# Parse time is cubic in a chain's length, and doubles with each level of NULLIF or BETWEEN.
MAX_OPERATOR_CHAIN = 150
MAX_NESTING = 12

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")
# Polars opens a subquery's files and reads the wall clock while it parses, so these are refused
# first. Comments, backslashes, dollar quotes and a function's name in quotes could hide them.
_OBFUSCATION = re.compile(r"--|/\*|\$|\\'|''\s*[.(]")
_EXTERNAL_ACCESS = re.compile(
    r"\b(select|current_(date|time|timestamp)|localtime(stamp)?)\b"
    r"|\b(read_\w+|now|columns)(?=\s*[.(])|\(\s*(from|with|table|values)\b",
    re.IGNORECASE,
)
# Without an offset, Polars would read this literal in UTC, and not as local time.
_LOCAL_TIMESTAMPTZ = re.compile(r"(?i)\btimestamptz(?=\s*'\d{4}-\d\d-\d\d[ T\d:.]*')")
_OPERATOR = re.compile(r"[-+*/%|&^<>=~]+|\b(?:and|x?or)\b", re.IGNORECASE)


def parse_expression(sql: str, where: str) -> pl.Expr:
    unquoted = _QUOTED.sub("''", sql)
    depth = max(accumulate((char == "(") - (char == ")") for char in unquoted), default=0)
    chain = max(len(_OPERATOR.findall(part)) for part in re.split(r"(?i)\bwhen\b", unquoted))
    if len(sql) > MAX_LENGTH or chain > MAX_OPERATOR_CHAIN or depth > MAX_NESTING:
        raise BadInput(
            f"{where}: the SQL has more than {MAX_LENGTH:,} characters, {MAX_OPERATOR_CHAIN}"
            f" chained operators or {MAX_NESTING} levels of parentheses.",
            "Split it into derived features, or use IN (...) for a list of values.",
        )
    literals = " ".join(text for text in _QUOTED.findall(sql) if text[0] == "'")
    forbidden = _EXTERNAL_ACCESS.search(unquoted) or _OBFUSCATION.search(unquoted)
    if found := forbidden or re.search(r"\\'", literals):
        part = "a function's name in quotes" if found[0].startswith("''") else f"'{found[0]}'"
        raise BadInput(
            f"{where}: {part} is not allowed in {sql!r}.",
            "SQL in a spec computes from its own row. Declare a window to read other rows.",
        )

    def normalize_literal(quoted: re.Match[str]) -> str:
        return normalize_text(pl.Series([quoted[0]])).item() if quoted[0][0] == "'" else quoted[0]

    try:
        return pl.sql_expr(_LOCAL_TIMESTAMPTZ.sub("TIMESTAMP", _QUOTED.sub(normalize_literal, sql)))
    except POLARS_ERRORS as error:
        cause = f"{where}: {sql!r} is not a SQL expression."
        raise BadInput(cause, describe_error(error)) from None


def describe_error(error: BaseException) -> str:
    line = get_first_line(error).rstrip(".")
    return f"{line[:1].upper()}{line[1:]}."
