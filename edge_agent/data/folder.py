"""Which files in the data folder make up which dataset.

A task's name is only ever compared with what the folder lists. It never becomes part of a path.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.settings import suggest

_FILE_NAME = re.compile(r"(?!~\$)([^.].*)\.(csv|tsv|npz|[xy]\.npy)", re.IGNORECASE)


@dataclass(frozen=True)
class Files:
    format: str
    paths: tuple[Path, ...]


def list_datasets(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    try:
        paths = sorted(folder.iterdir())
    except FileNotFoundError:
        return {}
    for path in paths:
        match = _FILE_NAME.fullmatch(path.name)
        members = [path] if match else [path / "x.npy", path / "y.npy"]
        # Unlike Path.is_file, this passes over a folder that we may not enter, such as lost+found.
        for member in filter(os.path.isfile, members):
            found[match[1] if match else path.name].append(member)
    return dict(found)


def find_files(folder: Path, name: str) -> Files:
    datasets = list_datasets(folder)
    if name not in datasets:
        cure = f"Add {name}.csv, {name}.tsv, {name}.npz, or {name}.x.npy and {name}.y.npy."
        others = f" {suggest(name, datasets)}" if datasets else ""
        raise SitOut(Reason.NO_DATASET, f"There is no dataset {name!r} in {folder}. {cure}{others}")
    paths = tuple(datasets[name])
    endings = [path.name.lower()[-5:] for path in paths]
    if endings == ["x.npy", "y.npy"] and paths[0].parent == paths[1].parent:
        return Files("npy", paths)
    if len(paths) > 1:
        listed = " and ".join(str(path.relative_to(folder)) for path in paths)
        raise SitOut(Reason.UNREADABLE_DATA, f"{folder} has {listed} for dataset {name!r}. Keep one format.")
    if endings[0].endswith(".npy"):
        absent = "y.npy" if endings == ["x.npy"] else "x.npy"
        raise SitOut(Reason.NO_DATASET, f"{paths[0]} is half a dataset. Add {paths[0].name[:-5]}{absent}.")
    return Files(paths[0].suffix[1:].lower(), paths)
