"""Deals a text of speeches to a device for each speaker: OUT/<device>/shakespeare.npz.

Blank lines part the speeches, and each starts with a line such as "ROMEO:". An example is 80 characters, and
its labels are the character that follows each.
"""

import re
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

LENGTH = 80


def lines_by_speaker(text: str) -> dict[str, str]:
    speeches = defaultdict(list)
    for block in re.split(r"\n\s*\n", text):
        heading, _, speech = block.strip().partition("\n")
        if heading.endswith(":") and speech:
            speeches[heading[:-1]].append(f"{speech}\n")
    return {speaker: "".join(each) for speaker, each in speeches.items()}


def encode(text: str) -> NDArray[np.uint8]:
    """Printable ASCII is 1 to 95. A line's end, and anything else, is 0."""
    return np.array([ord(c) - 31 if " " <= c <= "~" else 0 for c in text], np.uint8)


def examples(codes: NDArray[np.integer], length: int) -> dict[str, NDArray[np.integer]]:
    used = (len(codes) - 1) // length * length
    return {"x": codes[:used].reshape(-1, length), "y": codes[1 : used + 1].reshape(-1, length)}


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--fewest",
    type=click.IntRange(LENGTH + 1),
    default=1000,
    show_default=True,
    help="Characters that a speaker needs.",
)
def main(source: Path, out: Path, fewest: int) -> None:
    texts = [
        text for text in lines_by_speaker(source.read_text(errors="replace")).values() if len(text) >= fewest
    ]
    if not texts:
        raise click.ClickException(
            f"No speaker in {source} has {fewest:,} characters. Check it, or --fewest."
        )
    paths = [out / f"speaker-{index:03}" / "shakespeare.npz" for index in range(len(texts))]
    if set(out.glob("*/shakespeare.npz")) - set(paths):
        raise click.ClickException(f"{out} holds other devices from an earlier deal. Choose an empty folder.")
    for path, text in zip(paths, texts, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **examples(encode(text), LENGTH))
    click.echo(f"Dealt {len(texts)} speakers to devices in {out}.")


if __name__ == "__main__":
    main()
