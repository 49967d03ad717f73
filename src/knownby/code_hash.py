"""Hash a user's function or estimator, with the same result in every process."""

import re
import sys
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
lazy import ast
lazy import dis
lazy import inspect
lazy import textwrap

from knownby.serialization import hash_values

_LIBRARY_PATH = re.compile(r"[/\\](site|dist)-packages[/\\]")


def hash_code(value: object) -> str:
    """Hash the source of `value`, and the user's functions and values that it refers to.

    Comments and formatting do not count. Code of an installed library counts by its name.
    """
    return hash_values(_describe_value(value, ()))


def list_string_constants(value: object) -> set[str]:
    """Return the strings in the code of `value`, and in the values that it refers to."""
    strings: set[str] = set()
    _describe_value(value, (), strings)
    return strings


def _describe_value(
    value: Any, parents: tuple[int, ...], strings: set[str] | None = None
) -> object:
    """Return `value` as JSON values, and add its strings to `strings`."""
    if id(value) in parents:
        return "recursion"
    describe = partial(_describe_value, parents=(*parents, id(value)), strings=strings)
    match value:
        case str():
            if strings is not None:
                strings.add(value)
            return value
        case list() | tuple():
            return list(map(describe, value))
        case set() | frozenset():
            return sorted(map(describe, value), key=str)
        case dict():
            return list(map(describe, list(value.items())))
        case ModuleType():
            return value.__name__
        case CodeType():
            return value.co_code.hex(), value.co_names, describe(value.co_consts)
        case partial():
            return describe((value.func, value.args, value.keywords))
        case MethodType():
            return describe((value.__func__, value.__self__))
        case FunctionType() if not parents or not _is_library_code(value):
            compiled = describe(value.__code__)
            variables = dict(inspect.getclosurevars(value).nonlocals) | {
                name: value.__globals__[name]
                for name in _list_names(value.__code__)
                if name in value.__globals__
            }
            defaults = value.__defaults__, value.__kwdefaults__
            return _parse_source(value.__code__) or compiled, describe((variables, defaults))
        case type() if not _is_library_code(value):
            methods = [item for item in vars(value).values() if isinstance(item, FunctionType)]
            return value.__qualname__, describe((methods, value.__bases__))
    if not isinstance(value, type) and hasattr(value, "__wrapped__"):
        return describe(value.__wrapped__)
    if isinstance(value, type | FunctionType):
        return value.__module__, value.__qualname__
    is_estimator_part = hasattr(value, "get_params") or type(value).__module__.startswith("sklearn")
    if hasattr(value, "__dict__") and (is_estimator_part or not _is_library_code(type(value))):
        return describe((type(value), vars(value)))
    if hasattr(value, "tolist"):
        return describe(value.tolist())
    return re.sub(r" at 0x\w+", "", repr(value))


def _list_names(code: CodeType) -> list[str]:
    """Return the global names that `code` and the functions within it load."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    nested = (item for item in code.co_consts if isinstance(item, CodeType))
    return [*names, *(name for item in nested for name in _list_names(item))]


@cache
def _parse_source(code: CodeType) -> str | None:
    """Return the syntax tree of a `def`, or None for a lambda and for code without a file."""
    if code.co_name == "<lambda>":
        return None
    try:
        return ast.dump(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except OSError, SyntaxError:
        return None


def _is_library_code(value: type | FunctionType) -> bool:
    module = value.__module__ or ""
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = module != "__main__" and bool(_LIBRARY_PATH.search(path))
    return is_installed or module.partition(".")[0] in sys.stdlib_module_names
