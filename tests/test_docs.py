"""Holds the manual against the code."""

import ast
import re
import shlex
import tomllib
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_type_hints

import click
import pytest

from coordinator.cli import cli as edgefed
from coordinator.query_task import QueryTask
from coordinator.strategies.catalogue import PRESETS, personalization_from, strategy_from
from coordinator.task import Task
from edge_agent.cli import cli as edge_agent
from edge_agent.core.errors import Reason
from edge_agent.core.learning.personal import PERSONALIZATIONS
from edge_agent.state.home import Settings
from tools.write_commands import PAGE, reference

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(text for path, text in PAGES.items() if path != PAGE)
PROGRAMS = {"edgefed": edgefed, "edge-agent": edge_agent}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def blocks(page, *languages):
    return [
        text
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page], re.M | re.S)
        if language in languages
    ]


def tables_of(*kinds):
    tables = {}
    for kind in kinds:
        for name, hint in get_type_hints(kind).items():
            if is_dataclass(hint):
                tables.setdefault(name, set()).update(field.name for field in fields(hint))
    return tables


TABLES = tables_of(Task, QueryTask, Settings)


def test_the_command_reference_is_current():
    assert PAGES[PAGE] == reference(), "Run tools/write_commands.py."


def test_every_key_name_and_reason_code_is_in_the_manual():
    algorithms = [strategy_from({"name": name}) for name in PRESETS] + list(PERSONALIZATIONS.values())
    words = {field.name for each in algorithms for field in fields(each)}.union(
        *TABLES.values(), PRESETS, PERSONALIZATIONS, Reason
    )
    assert (
        sorted(word for word in words if not re.search(rf'`"?{word}\b|^(# )?{word} = ', MANUAL, re.M)) == []
    )


@each_page
def test_toml_examples_use_only_keys_that_exist(page):
    for document in map(tomllib.loads, blocks(page, "toml")):
        strategy_from(document.pop("strategy", {}))
        personalization_from(document.pop("personalization", {}))
        for name, table in document.items():
            assert name == "name" or table.keys() <= TABLES[name]


@each_page
def test_command_examples_use_only_options_that_exist(page):
    lines = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?((?:edgefed|edge-agent) .*)", lines, re.M):
        program, *words = shlex.split(re.sub(r"\$\(.*\)| [>|&<].*", "", line), comments=True)
        command = PROGRAMS[program]
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        assert not command.make_parser(click.Context(command)).parse_args(words)[1], line


@each_page
def test_python_examples_import_only_what_exists(page):
    for tree in map(ast.parse, blocks(page, "python")):
        for node in tree.body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith(("coordinator", "edge_agent")):
                exec(ast.unparse(node), {})


@each_page
def test_links_and_paths_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        ], f"{target}#{anchor}"
    paths = re.findall(
        r"\b((?:coordinator|edge_agent|examples|tests|tools)/[\w/]+(?:\.py|/))[` \n]", PAGES[page]
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []
