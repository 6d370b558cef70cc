import os
import sys
from itertools import pairwise

import pytest

from edge_agent.eligibility import commands
from edge_agent.eligibility.commands import CommandFailed, CommandHung, Commands, run_command
from tests.eligibility.stand_ins import is_running, wait_until


def test_a_hung_command_is_killed_with_its_child(phone):
    phone.hangs("probe")
    with pytest.raises(CommandHung, match="probe gave no answer in 1 s"):
        run_command(["probe"], timeout=1)
    assert len(phone.hung_processes()) == 2
    wait_until(lambda: not any(map(is_running, phone.hung_processes())))


def test_a_command_that_answers_leaves_no_child_either(phone):
    phone.script("probe", "sleep 60 >/dev/null 2>&1 &\necho $!")
    child = int(Commands().output("probe"))
    wait_until(lambda: not is_running(child))


def test_a_command_has_its_own_group_and_no_input():
    code = "import os; print(os.getpgrp(), os.path.samestat(os.fstat(0), os.stat(os.devnull)))"
    reader, writer = os.pipe()
    saved = os.dup(0)
    os.dup2(reader, 0)
    try:
        group, has_no_input = run_command([sys.executable, "-c", code], timeout=30).stdout.split()
    finally:
        os.dup2(saved, 0)
        for descriptor in (reader, writer, saved):
            os.close(descriptor)
    assert int(group) != os.getpgrp()
    assert has_no_input == "True"


def test_a_failure_quotes_the_command(phone):
    phone.script("probe", "echo first >&2; echo 'not allowed' >&2; exit 3")
    with pytest.raises(CommandFailed, match="probe failed: not allowed"):
        Commands().output("probe")


def test_backoff_doubles_up_to_a_limit_and_ends_with_an_answer(monkeypatch, clock):
    runs, hanging = [], True

    def run(arguments, **_):
        runs.append(clock.now)
        if hanging:
            raise CommandHung("no answer")

    def poll_for(seconds):
        runs.clear()
        for _ in range(seconds):
            with pytest.raises(CommandHung, match="no answer"):
                polled.run("probe")
            clock.advance(1)
        return [later - earlier for earlier, later in pairwise(runs)]

    monkeypatch.setattr(commands, "monotonic", clock)
    monkeypatch.setattr(commands, "run_command", run)
    polled = Commands()
    assert poll_for(2000) == [5, 10, 20, 40, 80, 160, 320, 600, 600]
    hanging = False
    clock.advance(600)
    polled.run("probe")
    hanging = True
    assert poll_for(20) == [5, 10]
