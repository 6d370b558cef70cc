"""A device's datasets by name: the files in its data folder, and those that an application provides."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data.arrays import Provider, call_provider, map_npy, number_labels, read_npz
from edge_agent.data.cache import LastRead
from edge_agent.data.examples import Examples, Part, select_examples
from edge_agent.data.folder import Files, find_files, list_datasets
from edge_agent.data.rows import Rows
from edge_agent.data.table import Table
from edge_agent.data.table_rows import read_table

# A file that has grown is taken to be finished once it has been left alone for this long.
QUIET_SECONDS = 300
# File times are coarse, so a second write this soon after the first could leave no trace in them.
TIMESTAMP_SECONDS = 2


class Datasets:
    """Every failure is a `SitOut` that names the place and the cure."""

    def __init__(self, folder: Path, providers: Mapping[str, Provider] = MappingProxyType({})) -> None:
        self._folder = folder
        self._providers = providers
        self._cache = LastRead()
        self._first_sizes: dict[Path, tuple[int, int]] = {}

    def names(self) -> list[str]:
        names = set(self._providers)
        with suppress(OSError):  # `load` and `describe` report it.
            names.update(list_datasets(self._folder))
        return sorted(names)

    def load(self, spec: DataSpec, *, input_shape: tuple[int, ...], part: Part = "train") -> Examples:
        """`input_shape` is that of one example of the model. Features come raw, never standardised."""
        with reporting(spec.name):
            return select_examples(self._read(spec), spec, tuple(input_shape), part)

    def describe(self, name: str) -> str:
        with reporting(name):
            if rows := self.arrays(name):
                kind = "application" if name in self._providers else find_files(self._folder, name).format
                return _describe_arrays(kind, rows)
            files = find_files(self._folder, name)
            return _describe_table(
                files.format, Table(files.paths[0], growing=self._is_growing(*files.paths))
            )

    def arrays(self, name: str) -> Rows | None:
        """As they are stored, with no value looked at. None for a table."""
        with reporting(name):
            if name in self._providers:
                return call_provider(name, self._providers[name])
            files = find_files(self._folder, name)
            if files.format == "npy":
                return map_npy(*files.paths)
            return read_npz(*files.paths) if files.format == "npz" else None

    def _read(self, spec: DataSpec) -> Rows:
        if spec.name in self._providers:
            return number_labels(call_provider(spec.name, self._providers[spec.name]), spec)
        files = find_files(self._folder, spec.name)
        if files.format == "npy":
            return number_labels(map_npy(*files.paths), spec)
        return self._read_cached(files, spec)

    def _read_cached(self, files: Files, spec: DataSpec) -> Rows:
        (path,) = files.paths
        is_table = files.format != "npz"
        growing = is_table and self._is_growing(path)

        def read() -> Rows:
            return (
                read_table(path, spec, growing=growing) if is_table else number_labels(read_npz(path), spec)
            )

        status = path.stat()
        if abs(time.time() - status.st_mtime) < TIMESTAMP_SECONDS:
            return read()
        version = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, growing)
        key = (version, spec.features, spec.label, spec.classes, spec.columns)
        return self._cache.get(key, read, spill_folder=self._folder if is_table else None)

    def _is_growing(self, path: Path) -> bool:
        """Whether a last line with no line end is still being written, however whole it looks."""
        status = path.stat()
        inode, size = self._first_sizes.get(path, (None, 0))
        if inode != status.st_ino or status.st_size < size:
            self._first_sizes[path] = (status.st_ino, status.st_size)
            return False
        return status.st_size > size and abs(time.time() - status.st_mtime) < QUIET_SECONDS


@contextmanager
def reporting(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"{error.filename or name} can't be read: {error.strerror}. Let the agent's user read it."
        raise SitOut(Reason.UNREADABLE_DATA, problem) from error
    except MemoryError as error:
        problem = f"Dataset {name!r} doesn't fit in memory. Remove rows, or save it as .npy files."
        raise SitOut(Reason.NO_RESOURCES, problem) from error


def _describe_arrays(kind: str, rows: Rows) -> str:
    x, y = rows.x, rows.y
    return f"{kind}, {len(x):,} rows, x {x.dtype} {x.shape}, y {y.dtype} {y.shape}"


def _describe_table(kind: str, table: Table) -> str:
    count = sum(map(len, table.blocks()))
    names = table.layout.names
    listed = ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
    return f"{kind}, {count:,} rows, {len(names)} columns: {listed if any(names) else 'no header'}"
