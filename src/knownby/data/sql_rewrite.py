"""Evaluate a parsed SQL expression with SQL's semantics where those of Polars differ.

Polars orders NaN above every number, and applies its own time zone rules. So the expression tree
is rewritten from the leaves up, so that:

- A float that is not finite, and any division by zero, is null.
- A datetime is naive local time, which casts, literals and EXTRACT expect. Operations on elapsed
  time get the UTC instant instead.
"""

import io
import json
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import polars as pl

from knownby.io.zones import get_column_zone, to_local_datetimes, to_utc

type Node = Any
"""A part of the JSON form of a Polars expression."""
type Step = Callable[[pl.DataFrame], pl.Series]

OPERAND = "__operand"
NULL_IF_ZERO = pl.col(OPERAND).replace(0, None)
OPERATIONS = frozenset({"BinaryExpr", "Function", "Cast", "Ternary"})
MAX_DEPTH = 60  # Polars refuses to deserialize JSON that is nested 128 levels deep.
UTC_DATETIME = pl.Datetime("us", "UTC")
SUBDAILY_INTERVAL = re.compile(r"-?(?:\d+(?:h|m|s|ms|us|ns))+")


def compile_expression(expression: pl.Expr, schema: pl.Schema) -> Step:
    """Return a function that evaluates `expression`, in the zone of the schema's aware columns."""
    rewriter = _Rewriter(schema.to_frame())
    tree = json.loads(expression.meta.serialize(format="json"), object_hook=rewriter.rewrite)
    steps, compute_result = rewriter.steps, _compile_node(tree)

    def evaluate(frame: pl.DataFrame) -> pl.Series:
        frame = pl.DataFrame([_mask_non_finite(column) for column in frame], height=frame.height)
        for name, step in steps.items():
            frame = frame.hstack([step(frame).alias(name)])
        return compute_result(frame)

    return evaluate


class _Rewriter:
    """Rewrites for a `frame` without rows. `steps` compute the columns that it adds, in order."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self.steps: dict[str, Step] = {}
        self.zone = next(filter(None, map(get_column_zone, frame)), "UTC")
        self.instants: dict[str, Node] = {}  # By local column: exact in an ambiguous hour.

    def rewrite(self, node: Node) -> Node:
        """Rewrite one JSON object, whose children have been rewritten."""
        if node.keys() & OPERATIONS:
            self._guard_divisor(node)
            if self.zone != "UTC":
                self._use_instants(node)
        elif "Column" not in node and not _is_datetime_literal(node):
            return node
        dtype = self._get_dtype(node)
        if getattr(dtype, "time_zone", None):
            return self._add_local_column(node)
        if (dtype.is_float() and "Column" not in node) or _get_depth(node) > MAX_DEPTH:
            return self._add_column(_compile_node(node))
        return node

    def _guard_divisor(self, node: Node) -> None:
        """Polars raises on a decimal divided by zero, and a literal such as 1.0 is a decimal."""
        match node:
            case {"Function": {"function": {"Sql": {"Binary": "Div" | "Rem"}}, "input": operands}}:
                dtypes = [self._get_dtype(operand) for operand in operands]
                if any(dtype.is_decimal() for dtype in dtypes) and dtypes[1].is_numeric():
                    operands[1] = _apply(NULL_IF_ZERO, operands[1])

    def _use_instants(self, node: Node) -> None:
        """Give UTC operands to an operation whose result depends on elapsed time."""
        keys: list[str | int]
        match node:
            case {"BinaryExpr": body}:
                operands, keys = body, ["left", "right"]
            case {"Function": {"function": {"Sql": {"Binary": _}}, "input": operands}}:
                keys = [0, 1]
            case {"Function": {"function": {"TemporalExpr": {"TimeStamp": _}}, "input": operands}}:
                keys = [0]
            case {
                "Function": {
                    "function": {"TemporalExpr": "OffsetBy"},
                    "input": [_, {"Literal": {"Scalar": {"String": interval}}}] as operands,
                }
            } if SUBDAILY_INTERVAL.fullmatch(interval):
                keys = [0]
            case {"Cast": {"dtype": {"Literal": {"Datetime": [_, dict()]}}} as operands}:
                keys = ["expr"]
            case _:
                return
        dtypes = [self._get_dtype(operands[key]) for key in keys]
        if all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes) and dtypes != [pl.Date] * 2:
            for key in keys:
                operands[key] = self._to_instant(operands[key])

    def _to_instant(self, node: Node) -> Node:
        if instant := self.instants.get(node.get("Column")):
            return instant
        compute, zone = _compile_node(node), self.zone

        def compute_instants(frame: pl.DataFrame) -> pl.Series:
            wall = compute(frame).cast(pl.Datetime("us")).dt.epoch("us")
            return to_utc(wall, zone).cast(UTC_DATETIME)

        return self._add_column(compute_instants)

    def _add_local_column(self, node: Node) -> Node:
        compute, zone = _compile_node(node), self.zone
        instants = self._add_column(lambda frame: compute(frame).dt.epoch("us").cast(UTC_DATETIME))
        local = self._add_column(lambda frame: to_local_datetimes(frame[instants["Column"]], zone))
        self.instants[local["Column"]] = instants
        return local

    def _add_column(self, step: Step) -> Node:
        name = f"__node_{self.frame.width}"
        self.steps[name] = step
        self.frame = self.frame.hstack([step(self.frame).alias(name)])
        return {"Column": name}

    def _get_dtype(self, node: Node) -> pl.DataType:
        return _infer_dtype(json.dumps(node), tuple(self.frame.schema.items()))


@lru_cache(maxsize=4096)
def _infer_dtype(node: str, schema: tuple[tuple[str, pl.DataType], ...]) -> pl.DataType:
    expression = pl.Expr.deserialize(io.StringIO(node), format="json")
    return pl.LazyFrame(schema=dict(schema)).select(expression).collect_schema().dtypes()[0]


def _compile_node(node: Node) -> Step:
    expression = pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json").alias("__result")
    return lambda frame: _mask_non_finite(frame.with_columns(expression)["__result"])


def _mask_non_finite(column: pl.Series) -> pl.Series:
    if not column.dtype.is_float() or math.isfinite(column.sum()):
        return column
    return column.set(~column.is_finite().fill_null(True), None)


def _apply(template: pl.Expr, operand: Node) -> Node:
    """Return `template` with `operand` in place of the column OPERAND."""
    return json.loads(
        template.meta.serialize(format="json"),
        object_hook=lambda node: operand if node == {"Column": OPERAND} else node,
    )


def _is_datetime_literal(node: Node) -> bool:
    match node:
        case {"Literal": {"Scalar": {"Datetime": _}}}:
            return True
    return False


def _get_depth(node: Node) -> int:
    if not isinstance(node, dict | list):
        return 0
    children = node.values() if isinstance(node, dict) else node
    return 1 + max(map(_get_depth, children), default=0)
