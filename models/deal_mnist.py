"""Deals MNIST to devices as McMahan et al. 2017 did: OUT/<device>/mnist.npz, and OUT/test.npz."""

import gzip
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from coordinator.simulation.partition import Arrays, Deal, write_hands
from edge_agent.core.errors import EdgefedError


def read_idx(source: Path, name: str) -> NDArray[np.uint8]:
    path = next((path for path in (source / f"{name}.gz", source / name) if path.is_file()), None)
    if path is None:
        raise click.ClickException(f"{source} has no {name}.gz. Give the folder of MNIST's four files.")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError) as error:
        raise click.ClickException(f"{path} is damaged ({error}). Download it again.") from error


def read_part(source: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    return read_idx(source, f"{part}-images-idx3-ubyte"), read_idx(source, f"{part}-labels-idx1-ubyte")


def examples(images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> dict[str, NDArray]:
    return {"x": images.reshape(len(images), -1).astype(np.float32) / 255, "y": labels.astype(np.int64)}


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--devices", type=click.IntRange(1), default=100, show_default=True)
@click.option("--shards", is_flag=True, help="Sort by label and deal each device two runs.")
@click.option("--rows", type=click.IntRange(1), help="Images for each device.  [default: an equal share]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def main(source: Path, out: Path, devices: int, shards: bool, rows: int | None, seed: int) -> None:
    images, labels = read_part(source, "train")
    rows = rows or max(1, len(labels) // devices)
    if devices * rows > len(labels):
        raise click.ClickException(f"There are only {len(labels):,} images. Lower --devices or --rows.")
    chosen = np.random.default_rng(seed).permutation(len(labels))[: devices * rows]
    deal = Deal(by="shards" if shards else "iid", devices=devices, seed=seed)
    try:
        write_hands(Arrays(examples(images[chosen], labels[chosen]), str(source)), out, deal, name="mnist")
    except EdgefedError as error:
        raise click.ClickException(str(error)) from error
    np.savez(out / "test.npz", **examples(*read_part(source, "t10k")))
    click.echo(f"Dealt {rows} images to each of {devices} devices in {out}.")


if __name__ == "__main__":
    main()
