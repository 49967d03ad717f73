"""Atomic, durable writes: a reader sees all of a file or none, also after a power failure."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if the block succeeds.

    A symbolic link is followed. An existing file keeps its mode and, if permitted, its ownership.
    """
    path = path.resolve()
    create_directory(path.parent)
    with _replace_file(path, 0o666) as temporary:
        yield temporary
    sync_path(path.parent)


def write_atomic(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content)


def write_files(root: Path, contents: Mapping[str, bytes], *, private: bool) -> None:
    """Write files by their paths relative to `root`, then sync each directory once.

    With `private`, only the owner can access new files and directories.
    """
    paths = {(root / name).resolve(): content for name, content in contents.items()}
    directories = {path.parent for path in paths}
    for directory in directories:
        create_directory(directory, 0o700 if private else 0o777)
    for path, content in paths.items():
        with _replace_file(path, 0o600 if private else 0o666) as temporary:
            temporary.write_bytes(content)
    for directory in directories:
        sync_path(directory)


def create_directory(path: Path, mode: int = 0o777) -> None:
    """Create `path` with `mode` and any missing parents, and sync their directory entries."""
    if not path.is_dir():
        create_directory(path.parent)
        path.mkdir(mode, exist_ok=True)
        sync_path(path.parent)


def sync_path(path: Path) -> None:
    """Flush a file, or the entries of a directory, to disk."""
    is_directory = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_WRONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A write-only directory cannot be opened, and some network file systems cannot sync one.
        if not (is_directory and error.errno in {errno.EACCES, errno.EINVAL}):
            raise


@contextmanager
def _replace_file(path: Path, new_file_mode: int) -> Iterator[Path]:
    previous = path.stat() if path.exists() else None
    temporary = path.with_name(f".{os.urandom(12).hex()}.tmp")
    try:
        temporary.touch(0o600 if previous else new_file_mode, exist_ok=False)
        yield temporary
        with temporary.open("r+b") as file:
            if previous:
                _copy_permissions(previous, temporary)
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(source: os.stat_result, path: Path) -> None:
    current = path.stat()
    if (current.st_uid, current.st_gid) != (source.st_uid, source.st_gid):
        with suppress(OSError):  # A user may set the group, but only the superuser the owner.
            os.chown(path, -1, source.st_gid)
            os.chown(path, source.st_uid, -1)
    if current.st_mode != source.st_mode:
        path.chmod(stat.S_IMODE(source.st_mode))
