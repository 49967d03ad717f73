"""Refer to a user's functions and estimators by strings, which a spec document can hold.

A reference is `module:name`. An object that another process cannot import, such as a lambda, is
kept in a registry under `module:name#hash`.
"""

import importlib
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any
lazy from importlib.machinery import PathFinder

lazy from sklearn.base import clone

from knownby.code_hash import hash_code
from knownby.errors import BadInput, KnownbyError, suggest_name

_ESTIMATOR_PREFIX = "__estimator__:"
_registry: dict[str, Callable[..., Any]] = {}
"""The functions that cannot be imported, and a factory for each estimator object."""
_given_references: set[str] = set()
_spec_directories: set[str] = set()


class UserCodeError(BadInput):
    """A user's function or estimator raised an exception, which is the `__cause__`."""


@contextmanager
def report_user_errors(subject: str, fix: str = "") -> Iterator[None]:
    """Convert an exception in the block to a `UserCodeError` that starts with `subject`."""
    try:
        yield
    except KnownbyError, KeyboardInterrupt, MemoryError:
        raise
    except BaseException as error:  # Neither `SystemExit` nor a Polars panic is an `Exception`.
        message = " ".join(str(error).strip().partition("\n\n")[0].split())[:400].rstrip(".")
        raise UserCodeError(f"{subject} raised {type(error).__name__}: {message}.", fix) from error


def resolve_function(reference: str) -> Callable[..., Any]:
    """Return the callable for `reference`, importing its module if it is not registered."""
    function: Callable[..., Any] = _registry.get(reference) or _import_object(reference)
    if not callable(function):
        raise BadInput(f"'{reference}' is a {type(function).__name__}, not a function.")
    return function


def register_function(function: Callable[..., Any]) -> str:
    """Return the reference that `resolve_function` maps to `function`."""
    module = getattr(function, "__module__", None) or "__main__"
    name = getattr(function, "__qualname__", type(function).__name__)
    with suppress(AttributeError, KeyError):
        found = reduce(getattr, name.split("."), sys.modules[module])
        if module != "__main__" and found is function:  # type: ignore[comparison-overlap]
            _given_references.add(reference := f"{module}:{name}")
            return reference
    reference = f"__main__:{name.rpartition('.')[2]}#{hash_code(function)[:8]}"
    _registry[reference] = function
    return reference


def register_estimator(estimator: object) -> str:
    """Register an unfitted copy of `estimator`, and return its reference."""
    name = type(estimator).__name__
    with report_user_errors(f"Cloning the estimator {name}", "Give a scikit-learn estimator."):
        unfitted = clone(estimator)
    reference = f"{_ESTIMATOR_PREFIX}{name}#{hash_code(unfitted)[:8]}"
    _registry[reference] = lambda: unfitted
    return reference


def resolve_estimator(reference: str) -> Any:
    """Return a new unfitted estimator: a copy of a registered one, or a factory's result."""
    factory = resolve_function(reference)
    fix = "It must take no argument, and return a scikit-learn estimator or Pipeline."
    with report_user_errors(f"[model] estimator: {reference}", fix):
        estimator = factory()
        if not hasattr(estimator, "fit"):
            cause = f"[model] estimator: {reference} returned a {type(estimator).__name__}."
            raise BadInput(cause, fix)
        return clone(estimator)


def register_stored_estimator(reference: str, load: Callable[[], object]) -> None:
    """Register the function `load`, which returns the estimator of `reference` from a store."""
    _registry[reference] = load


def is_reference(value: object) -> bool:
    """Return whether `value` is a reference, and not a built-in name or a class's import path."""
    return isinstance(value, str) and ":" in value


def is_estimator_object(reference: object) -> bool:
    return isinstance(reference, str) and reference.startswith(_ESTIMATOR_PREFIX)


def is_registered(reference: str) -> bool:
    """Return whether this process was given the object of `reference`."""
    return reference in _registry or reference in _given_references


def is_in_packages(name: str, packages: Collection[str]) -> bool:
    """Return whether the dotted name or reference `name` is, or lies in, one of `packages`."""
    return f"{name.replace(':', '.')}.".startswith(tuple(f"{package}." for package in packages))


def get_display_name(reference: str) -> str:
    return reference.partition(":")[2].partition("#")[0]


def add_import_directory(directory: Path, modules: Collection[str]) -> None:
    """Make those of `modules` importable that lie in a spec's `directory`."""
    path = str(directory)
    importlib.invalidate_caches()
    for package in {module.partition(".")[0] for module in modules}:
        if package == "__main__" or not PathFinder.find_spec(package, [path]):
            continue
        if sys.path[:1] != [path]:
            sys.path[:] = [path, *(entry for entry in sys.path if entry != path)]
        # Two projects in one process may each have a module of this name.
        if file := getattr(sys.modules.get(package), "__file__", None):
            parent = Path(file).parents[Path(file).stem == "__init__"]
            if str(parent) in _spec_directories - {path}:
                for name in [name for name in sys.modules if is_in_packages(name, [package])]:
                    del sys.modules[name]
        _spec_directories.add(path)


def _import_object(reference: str) -> Any:
    module_name, _, name = reference.partition(":")
    fix = 'Write "module:function", for a module that is installed or lies beside the spec.'
    if not (module_name and name):
        raise BadInput(f"'{reference}' does not name a function.", fix)
    if "#" in name:
        raise BadInput(
            f"{get_display_name(reference)} was given as a Python object in another process.",
            'Give it again, or move it to a module and name it as "module:function".',
        )
    with report_user_errors(f"Importing '{reference}'", fix):
        value = importlib.import_module(module_name)
    for part in name.split("."):
        if not hasattr(value, part):
            names = (n for n, item in vars(value).items() if callable(item) and n[0] != "_")
            raise BadInput(f"'{reference}': there is no '{part}'.", suggest_name(part, names))
        value = getattr(value, part)
    return value
