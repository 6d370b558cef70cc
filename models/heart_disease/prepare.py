"""Writes OUT/<hospital>/heart.csv from the four processed.*.data files of UCI Heart Disease in SOURCE.

The data is by Janosi, Steinbrunn, Pfisterer and Detrano: doi:10.24432/C52P4X, CC BY 4.0.
"""

import csv
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import SitOut
from edge_agent.data.table_rows import read_table

HOSPITALS = {
    "cleveland": "cleveland",
    "hungary": "hungarian",
    "switzerland": "switzerland",
    "long_beach": "va",
}
FEATURES = (
    *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg"),
    *("thalach", "exang", "oldpeak", "slope", "ca", "thal"),
)
ZERO_MEANS_UNMEASURED = ("trestbps", "chol")


def read_hospital(path: Path) -> NDArray[np.float32]:
    if not path.is_file():
        raise click.ClickException(f"{path} is missing. Give the folder of the four UCI files.")
    try:
        rows = read_table(path, DataSpec("heart", FEATURES, "num", columns=(*FEATURES, "num")), growing=False)
    except SitOut as problem:
        raise click.ClickException(str(problem)) from problem
    unmeasured = (rows.x == 0) & np.isin(FEATURES, ZERO_MEANS_UNMEASURED)
    # The source grades disease from 1 to 4.
    return np.column_stack([np.where(unmeasured, np.nan, rows.x), np.sign(rows.y)])


def write_hospital(path: Path, patients: NDArray[np.float32]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*FEATURES, "disease"])
        writer.writerows(["" if np.isnan(value) else f"{value:g}" for value in row] for row in patients)


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(source: Path, out: Path) -> None:
    hospitals = {name: read_hospital(source / f"processed.{stem}.data") for name, stem in HOSPITALS.items()}
    for name, patients in hospitals.items():
        write_hospital(out / name / "heart.csv", patients)
        click.echo(f"Wrote {len(patients)} patients to {out / name / 'heart.csv'}.")


if __name__ == "__main__":
    main()
