"""Validate `--out` before a command does any work."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from knownby.errors import BadInput
from knownby.io.parts import split_glob, split_sheet_name
from knownby.io.sources import open_source
from knownby.io.writers import require_suffix
from knownby.spec.schema import LocationSpec

_FIX = "Choose another path for --out."


def list_input_paths(locations: Iterable[LocationSpec], directory: Path) -> Iterator[Path]:
    """Yield the files, globs and SQLite databases of `locations`."""
    for location in locations:
        with suppress(BadInput):  # A location without a path or a valid url has no local files.
            yield from open_source(location, directory).list_paths()


def validate_output(
    out: Path, suffixes: tuple[str, ...] | None, inputs: Iterable[Path], store: Path
) -> None:
    """Raise `BadInput` unless `out` can be written without changing `inputs` or `store`.

    `inputs` are files or globs. `suffixes` is None if `out` is a directory to create.
    """
    try:
        if _is_in_store(out, store):
            raise BadInput(f"--out {out} is inside the store {store}.", _FIX)
        for pattern in inputs:
            if _is_input(out, split_sheet_name(pattern)[0]):
                raise BadInput(f"--out {out} would overwrite or add to the input {pattern}.", _FIX)
        if suffixes:
            require_suffix(out, suffixes)
        _require_writable(out, is_directory=suffixes is None)
    except OSError as error:
        raise BadInput(f"{out} cannot be written: {error.strerror or error}.", _FIX) from None


def _is_in_store(out: Path, store: Path) -> bool:
    paths = (out.resolve(), *out.resolve().parents, *out.parent.resolve().joinpath("_").parents)
    if any(_is_same_file(path, store) for path in paths):
        return True
    has_hard_links = out.is_file() and out.stat().st_nlink > 1
    return has_hard_links and any(_is_same_file(out, path) for path in store.rglob("*"))


def _is_input(out: Path, pattern: Path) -> bool:
    if _is_same_file(out, pattern):
        return True
    if pattern.exists():
        return False
    root, glob = split_glob(pattern)
    if out.exists() and any(_is_same_file(out, path) for path in root.glob(str(glob))):
        return True
    # A wildcard may match a link to a directory, so each depth is matched from its real path.
    for prefix in glob.parents:
        for directory in root.glob(f"{prefix}/") if prefix.parts else [root]:
            for path in (out.resolve(), out.parent.resolve() / out.name):
                if path.is_relative_to(real := directory.resolve()) and (
                    directory.relative_to(root) / path.relative_to(real)
                ).full_match(glob):
                    return True
    return False


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _require_writable(out: Path, *, is_directory: bool) -> None:
    try:
        mode = out.stat().st_mode
    except FileNotFoundError:
        pass
    else:
        if is_directory:
            raise BadInput(f"{out} already exists.", "Name a new directory with --out.")
        if not stat.S_ISREG(mode):
            raise BadInput(f"{out} cannot be written: it is not a regular file.", _FIX)
        if not os.access(out, os.W_OK):
            raise BadInput(f"{out} cannot be written: it is read-only.", _FIX)
    TemporaryFile(dir=next(parent for parent in out.resolve().parents if parent.exists())).close()
