"""Writes docs/commands.md from the commands themselves."""

from collections.abc import Iterator
from pathlib import Path

import click

from coordinator.cli import cli as edgefed
from edge_agent.cli import cli as edge_agent

PAGE = Path(__file__).parents[1] / "docs/commands.md"
INTRODUCTION = """# Commands

This is what `--help` prints. An error is a sentence or two on standard error, with a non-zero exit.
"""


def sections(context: click.Context) -> Iterator[str]:
    command = context.command
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from sections(click.Context(command.commands[name], context, name))
        return
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    records = [
        option.get_help_record(context) for option in command.params if isinstance(option, click.Option)
    ]
    rows = (
        "| `{}` | {} |".format(*(" ".join(cell.split()).replace("|", "\\|") for cell in record))
        for record in records
        if record
    )
    table = "\n".join(["| Option | Meaning |", "|---|---|", *rows]) + "\n" if any(records) else ""
    text = "\n".join(line.strip() for line in (command.help or "").strip().splitlines())
    yield f"## {context.command_path}\n\n`{usage}`\n\n{text}\n" + (table and f"\n{table}")


def reference() -> str:
    programs = (
        click.Context(edgefed, info_name="edgefed"),
        click.Context(edge_agent, info_name="edge-agent"),
    )
    return "\n".join([INTRODUCTION, *(section for program in programs for section in sections(program))])


if __name__ == "__main__":
    PAGE.write_text(reference())
