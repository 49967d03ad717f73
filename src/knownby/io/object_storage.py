"""Parquet files and Delta tables on S3-compatible object storage."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import polars as pl

from knownby.errors import BadInput
from knownby.io.chunks import FileRange
from knownby.io.delta import read_delta
from knownby.io.dtypes import POLARS_ERRORS
from knownby.io.extras import import_extra
from knownby.io.frames import FrameSource, normalize_schema
from knownby.io.options import ReadOptions
from knownby.io.parquet import PARQUET_SUFFIXES, allow_utc_offsets, scan_parquet
from knownby.io.parts import IGNORED_PREFIXES, add_partitions, concatenate_parts, parse_partitions
from knownby.passwords import redact_secrets
from knownby.spec.schema import LocationSpec

CONCURRENT_FILES = 16
MAX_RETRIES = 2

_URL = re.compile(r"(s3a?):/+(.*)|(\w{2,})://.*")  # pathlib reduces :// to :/.
_WILDCARD = re.compile(r"[*?\[]")
_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_SECRET_VARIABLES = (*_KEY_VARIABLES, "AWS_SESSION_TOKEN")
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")


@dataclass(frozen=True)
class ObjectStorageSource:
    """A Parquet file or glob, or else the root of a Delta table."""

    url: str
    ranges: tuple[FileRange, ...] = ()
    """If there are any, only these rows are read."""
    can_filter = True

    @property
    def name(self) -> str:
        return self.url

    @property
    def _is_parquet(self) -> bool:
        return bool(_WILDCARD.search(self.url)) or self.url.lower().endswith(PARQUET_SUFFIXES)

    def scan(self, options: ReadOptions) -> pl.LazyFrame:
        frame = self._read_parquet(options) if self._is_parquet else self._read_delta(options)
        return FrameSource(frame, self.name).scan(options)

    def list_paths(self) -> list[Path]:
        return []

    def list_ranges(self, options: ReadOptions, min_bytes: int) -> list[FileRange]:
        if not self._is_parquet:
            return []
        return self._map_files(lambda part, scan: part.measure(scan, options))

    def select_ranges(self, ranges: Sequence[FileRange]) -> ObjectStorageSource:
        return replace(self, ranges=tuple(ranges))

    def _read_parquet(self, options: ReadOptions) -> pl.DataFrame:
        """Read each file with its own schema, so that parts combine as local ones do."""

        def read_part(part: FileRange, scan: pl.LazyFrame) -> pl.DataFrame:
            frame = add_partitions(part.read_rows(scan, options), part.partitions)
            return normalize_schema(frame, options, part.file)

        parts = self._map_files(read_part)
        return concatenate_parts([part for part in parts if part.height] or parts[:1], self.url)

    def _map_files[T](self, function: Callable[[FileRange, pl.LazyFrame], T]) -> list[T]:
        cloud_options: dict[str, Any] = {
            "storage_options": _build_storage_options(self.url) | {"max_retries": MAX_RETRIES},
            "credential_provider": None,
            "hive_partitioning": False,
        }

        def apply_to_file(part: FileRange) -> T:
            return function(part, scan_parquet(part.file, **cloud_options))

        with self._translate_errors(), allow_utc_offsets():
            files = self.ranges or self._list_files(cloud_options)
            with ThreadPoolExecutor(CONCURRENT_FILES) as pool:
                return list(pool.map(apply_to_file, files))

    def _list_files(self, cloud_options: dict[str, Any]) -> list[FileRange]:
        root, urls = _WILDCARD.split(self.url)[0].rpartition("/")[0], [self.url]
        if _WILDCARD.search(self.url):
            listing = pl.scan_parquet(
                self.url,
                schema={},
                extra_columns="ignore",
                include_file_paths="url",
                hidden_file_prefix=IGNORED_PREFIXES,
                **cloud_options,
            )
            urls = sorted(listing.unique().collect(engine="streaming")["url"])
        if not urls:
            raise BadInput(f"No file with rows matches {self.url}.", "Check the path.")
        directories = (PurePosixPath(url.removeprefix(root)).parent for url in urls)
        return list(map(FileRange, urls, map(parse_partitions, directories), strict=True))

    def _read_delta(self, options: ReadOptions) -> pl.DataFrame:
        storage_options = _build_storage_options(self.url)
        feature = f"{self.url} is not a Parquet file or glob, and a Delta table"
        deltalake = import_extra("deltalake", "delta", feature)
        with self._translate_errors(deltalake.exceptions.DeltaError):
            try:
                table = deltalake.DeltaTable(
                    self.url, storage_options=storage_options | {"max_retries": str(MAX_RETRIES)}
                )
            except deltalake.exceptions.TableNotFoundError:
                raise BadInput(
                    f"There is no Delta table at {self.url}.",
                    "Name a table's root, a .parquet file, or a glob that ends in /**/*.parquet.",
                ) from None
            return read_delta(table, options, storage_options | {"max_retries": MAX_RETRIES})

    @contextmanager
    def _translate_errors(self, error_type: type[Exception] = OSError) -> Iterator[None]:
        try:
            yield
        except (OSError, error_type, *POLARS_ERRORS) as error:
            # The body of a response can hold the request's signature, so only its code is shown.
            text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
            codes = _ERROR_CODE.findall(text)[:1]
            message = " ".join([*re.split(r"<\?xml|<Error", text)[0].split(), *codes])
            secrets = [os.environ.get(name, "") for name in _SECRET_VARIABLES]
            raise BadInput(
                f"{self.url} cannot be read: {redact_secrets(message, secrets).rstrip('.: ')}.",
                f"Check the path, {', '.join(_KEY_VARIABLES)}, AWS_REGION and AWS_ENDPOINT_URL.",
            ) from None


def open_object_storage(
    location: object, directory: Path, table_name: str
) -> ObjectStorageSource | None:
    path = location.path if isinstance(location, LocationSpec) else location
    if not (isinstance(path, str | PathLike) and (url := _URL.fullmatch(os.fspath(path)))):
        return None
    if url[3]:
        raise BadInput(
            f"The path of {table_name or 'the table'} has the unsupported scheme {url[3]}://.",
            "Use a local path or s3://. For a database, set url and query.",
        )
    return ObjectStorageSource(f"s3://{url[2]}")


def format_location(file: Path, directory: Path) -> str:
    """Return `file` as the `path` of a spec in `directory`."""
    if source := open_object_storage(file, directory, ""):
        return source.url
    return (file if file.is_absolute() else Path(os.path.relpath(file, directory))).as_posix()


def _build_storage_options(url: str) -> dict[str, str]:
    """Return the client's settings from the environment.

    Without keys or a region, a client would ask the instance metadata service or AWS for them.
    """
    variables = {name: value for name, value in os.environ.items() if value}
    options = {name.lower(): variables[name] for name in _SECRET_VARIABLES if name in variables}
    if variables.get("AWS_SKIP_SIGNATURE", "").lower() == "true":
        options = {"aws_skip_signature": "true"}
    elif variables.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        for name in _KEY_VARIABLES:
            if name not in variables:
                raise BadInput(
                    f"{url} needs {name}, which is not set.",
                    "Set it, or AWS_SKIP_SIGNATURE=true for a public bucket, or"
                    " AWS_EC2_METADATA_DISABLED=false to use this machine's role.",
                )
    options["aws_region"] = variables.get(
        "AWS_REGION", variables.get("AWS_DEFAULT_REGION", "us-east-1")
    )
    if endpoint := variables.get("AWS_ENDPOINT_URL_S3", variables.get("AWS_ENDPOINT_URL")):
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(?:/[\w./-]*)?", endpoint):
            cause = "AWS_ENDPOINT_URL is not a valid endpoint."
            raise BadInput(cause, "Write it as https://HOST or http://HOST:PORT.")
        options["aws_endpoint_url"] = endpoint
        options["aws_allow_http"] = str(endpoint.startswith("http://")).lower()
    return options
