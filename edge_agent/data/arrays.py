"""Datasets that are arrays already: .npz files, memory-mapped .npy files and an application's own."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data.columns import Classes
from edge_agent.data.limits import require_memory
from edge_agent.data.rows import Array, Rows

Provider = Callable[[], tuple[ArrayLike, ArrayLike]]


def read_npz(path: Path) -> Rows:
    with _reading(path, "numpy.savez(path, x=x, y=y)"), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if not {"x.npy", "y.npy"} <= set(names):
            raise ValueError(f"it holds {[name.removesuffix('.npy') for name in names[:10]]}, not x and y")
        members = [archive.getinfo(name) for name in ("x.npy", "y.npy")]
        require_memory(str(path), sum(member.file_size for member in members))
        x, y = (_read_member(archive, member) for member in members)
    return _checked(str(path), x, y)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def map_npy(x_path: Path, y_path: Path) -> Rows:
    return _checked(str(x_path), _map(x_path), _map(y_path))


def _map(path: Path) -> Array:
    with _reading(path, "numpy.save(path, array)"):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def call_provider(name: str, provider: Provider) -> Rows:
    source = f"The application's dataset {name!r}"
    try:
        x, y = map(np.asarray, provider())
        if y.dtype.kind == "O":  # How data frames hold text.
            y = y.astype(str)
    except SitOut:
        raise
    except Exception as error:  # The application's bug must not stop the agent.
        problem = f"{source} failed with {error!r:.200}. Make it return two arrays, x and y."
        raise SitOut(Reason.UNREADABLE_DATA, problem) from error
    return _checked(source, x, y)


def number_labels(rows: Rows, spec: DataSpec) -> Rows:
    """Labels as places in `classes`. Numbers are places already, unless the classes are numbers too."""
    is_text = rows.y.dtype.kind in "US"
    if is_text and not spec.classes:
        raise SitOut(Reason.BAD_LABELS, f"{rows.source} has text in y. List `classes` in the task.")
    classes = Classes(spec.classes)
    if not is_text and not (spec.classes and classes.are_numbers):
        return rows
    labels, inverse = np.unique(rows.y, return_inverse=True)
    texts = (label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels)
    try:
        places = np.array([classes.index(text) for text in texts], np.float32)
    except SitOut as problem:
        raise SitOut(problem.reason, f"{rows.source}, array y: {problem}") from None
    return replace(rows, y=places[inverse].reshape(rows.y.shape))


@contextmanager
def _reading(path: Path, how_to_save: str) -> Iterator[None]:
    try:
        yield
    except (SitOut, PermissionError):
        raise
    except Exception as error:  # Damage surfaces from zipfile, zlib, tokenize and numpy alike.
        problem = f"{path} can't be read: {error!s:.200}. Save plain arrays with {how_to_save}."
        raise SitOut(Reason.UNREADABLE_DATA, problem) from error


def _checked(source: str, x: Array, y: Array) -> Rows:
    if x.ndim == 0 or y.ndim == 0 or len(x) != len(y):
        problem = f"{source} has x of shape {x.shape} and y of shape {y.shape}. Give each a row per example."
        raise SitOut(Reason.WRONG_SHAPE, problem)
    if x.dtype.kind not in "biuf":
        raise SitOut(Reason.UNREADABLE_DATA, f"{source} has x of type {x.dtype}. Convert it to real numbers.")
    if y.dtype.kind not in "biufUS":
        raise SitOut(Reason.BAD_LABELS, f"{source} has y of type {y.dtype}. Convert it to numbers or text.")
    return Rows(source, x, y)
