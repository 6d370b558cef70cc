"""The quick set. `python -m tests.faults` runs 10,000."""

import pytest

from tests.faults.planted import PLANTED
from tests.faults.scenarios import SCENARIOS
from tests.faults.simulation import simulation, verdict

SEEDS_EACH = 10


@pytest.fixture(scope="module")
def run():
    with simulation() as run:
        yield run


def seeds_of(scenario, count):
    first = [each.name for each in SCENARIOS].index(scenario)
    return range(first, count * len(SCENARIOS), len(SCENARIOS))


@pytest.mark.parametrize("scenario", [each.name for each in SCENARIOS])
def test_no_fault_breaks_an_invariant(run, scenario):
    for seed in seeds_of(scenario, SEEDS_EACH):
        world = run(seed)
        assert not world.witness.broken, verdict(world, seed)


def test_a_seed_replays_exactly(run):
    first, _, again = (run(seed) for seed in (5, 12, 5))
    assert (first.story, first.now) == (again.story, again.now)


@pytest.mark.parametrize(
    ("bug", "scenario", "invariant"),
    [
        ("dropouts", "training", "exactly the survivors'"),
        ("shares", "training", "both kinds"),
        ("budget", "noised query", "budget"),
        ("groups", "median_of_means", "contributes twice"),
    ],
)
def test_a_planted_bug_is_caught(run, bug, scenario, invariant):
    with PLANTED[bug]():
        assert any(invariant in "".join(run(seed).witness.broken) for seed in seeds_of(scenario, 100))
