"""Deals MNIST to devices as McMahan et al. 2017 did: OUT/<device>/mnist.npz, and OUT/test.npz."""

import gzip
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray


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


def deal(
    labels: NDArray[np.uint8], devices: int, rows: int, shards: bool, seed: int
) -> list[NDArray[np.int64]]:
    random = np.random.default_rng(seed)
    chosen = random.permutation(len(labels))[: devices * rows]
    if not shards:
        return np.split(chosen, devices)
    runs = np.array_split(chosen[np.argsort(labels[chosen], kind="stable")], 2 * devices)
    return [np.concatenate([runs[a], runs[b]]) for a, b in random.permutation(2 * devices).reshape(-1, 2)]


def save(path: Path, images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x=images.reshape(len(images), -1).astype(np.float32) / 255, y=labels.astype(np.int64))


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
    paths = [out / f"device-{index:03}" / "mnist.npz" for index in range(devices)]
    if set(out.glob("*/mnist.npz")) - set(paths):
        raise click.ClickException(f"{out} holds other devices from an earlier deal. Choose an empty folder.")
    for path, hand in zip(paths, deal(labels, devices, rows, shards, seed), strict=True):
        save(path, images[hand], labels[hand])
    save(out / "test.npz", *read_part(source, "t10k"))
    click.echo(f"Dealt {rows} images to each of {devices} devices in {out}.")


if __name__ == "__main__":
    main()
