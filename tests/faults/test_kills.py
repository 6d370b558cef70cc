from contextlib import ExitStack
from random import Random

from tests.faults.kills import AGENTS, Fleet, strike


def test_each_kind_of_process_is_killed_and_every_round_is_recorded_once(needs_mosquitto, tmp_path):
    with ExitStack() as stack:
        fleet = Fleet(tmp_path, stack)
        fleet.submit(rounds=40)
        strike(fleet, Random(0), ["coordinator", AGENTS[0], "broker"], longest_pause=0.05)
        assert fleet.check().total() == 40
