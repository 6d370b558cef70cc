"""Holds the manual against the code. Its Python examples run in tests/end_to_end."""

import re
import shlex
import tomllib
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from typing import get_type_hints

import click
import pytest

from coordinator.cli import cli as edgefed
from coordinator.query_task import QueryTask
from coordinator.strategies.catalogue import PRESETS, personalization_from, strategy_from
from coordinator.submission import plain, submission_from
from coordinator.task import Task
from edge_agent.cli import cli as edge_agent
from edge_agent.core.errors import Reason
from edge_agent.core.learning.personal import PERSONALIZATIONS
from edge_agent.core.settings import parse_settings, settings_from
from edge_agent.state.home import Settings
from tests.manual import PAGES, ROOT, blocks
from tools.write_commands import PAGE, reference

MANUAL = "\n".join(text for path, text in PAGES.items() if path != PAGE)
PROGRAMS = {"edgefed": edgefed, "edge-agent": edge_agent}
SMALLEST_TASK = {
    "name": "example",
    "model": {"file": "model.onnx", "loss": "cross_entropy"},
    "data": {"name": "rows"},
    "training": {"rounds": 20, "learning_rate": 0.1},
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def tables_of(*kinds):
    """Each table's keys, with their defaults."""
    tables = {}
    for kind in kinds:
        for name, hint in get_type_hints(kind).items():
            if is_dataclass(hint):
                tables.setdefault(name, {}).update({field.name: field.default for field in fields(hint)})
    return tables


TABLES = tables_of(Task, QueryTask, Settings)


def values_in(cell):
    """None if it is in words."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"values = [{cell.replace('`', '')}]")["values"]


def command_in(line):
    program, *words = shlex.split(line, comments=True)
    command = PROGRAMS[program]
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    return command, words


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


def test_the_tables_of_keys_give_the_defaults_that_the_code_has():
    tables = re.findall(r"^\| `\[(\w+)\]`.*\| Default \|.*\n.*\n((?:\|.*\n)+)", MANUAL, re.M)
    assert {name for name, _ in tables} == {"training", "evaluation", "privacy", "policy", "simulation"}
    for name, rows in tables:
        for keys, said in re.findall(r"^\| (.*?) \| (.*?) \|", rows, re.M):
            defaults = [TABLES[name][key] for key in re.findall(r"`(\w+)`", keys)]
            if (values := values_in(said)) is None:
                assert all(default in (None, (), MISSING) for default in defaults), keys
            else:
                assert values == plain(defaults) or defaults == [None], keys


def test_strategies_have_the_defaults_that_are_given():
    rows = re.findall(r"^\| (`.*?) \|(?: \w+ \|)? (`\w+` \d.*?) \|", PAGES[ROOT / "docs/strategies.md"], re.M)
    assert len(rows) > 10
    for names, keys in rows:
        for name in re.findall(r"`(\w+)`", names):
            if name in PRESETS or name in PERSONALIZATIONS:
                chosen = (strategy_from if name in PRESETS else personalization_from)({"name": name})
                for key, value in re.findall(r"`(\w+)` ([\d.]+)", keys):
                    assert getattr(chosen, key) == float(value), (name, key)


def test_the_eligibility_page_shows_the_defaults():
    (shown,) = blocks("eligibility.md", "toml")
    assert parse_settings(shown.encode(), Settings, source="The page") == Settings()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")], ids=lambda path: path.name)
def test_toml_examples_pass_the_checks_of_a_real_file(page):
    for document in map(tomllib.loads, blocks(page, "toml")):
        if "query" in document:
            submission_from(document, ROOT, source=page.name)
        elif document.keys() & {"policy", "eligibility"}:
            settings_from(document, Settings, source=page.name)
        else:
            settings_from(SMALLEST_TASK | document, Task, source=page.name)


@each_page
def test_command_examples_are_accepted_with_their_values(page, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda _, path, *__: path)  # The files are the reader's.
    lines = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?(?:\w+=\S+ )?((?:edgefed|edge-agent) .*)", lines, re.M):
        command, words = command_in(re.sub(r"\$\(.*\)| [>|&<].*", "", line))
        assert not command.make_context(line, words).args


def test_commands_named_in_the_text_have_those_options():
    for line in re.findall(r"`((?:edgefed|edge-agent)\s[a-z][^`]*)`", MANUAL):
        command, words = command_in(line)
        options = {name for option in command.params for name in option.opts}
        assert {word for word in words if word.startswith("--")} <= options, line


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
