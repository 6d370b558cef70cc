"""Prints results as Markdown."""

from collections.abc import Iterable, Sequence
from itertools import chain

import click


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo(f"{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        click.echo(f"| {' | '.join(map(str, row))} |")
    click.echo()
