import pytest

from coordinator.submission import read_submission
from edge_agent.core.errors import EdgefedError
from tests.strategies.network import Network

OPEN, NOISED = {"masking": False}, {"epsilon": 4}
CENTRAL = OPEN | NOISED | {"noise": "central"}


def strategy(name, privacy=None, **keys):
    return {"strategy": {"name": name, **keys}, "privacy": privacy or {}}


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (strategy("fedproxx"), "Did you mean 'fedprox'"),
        (strategy("ditto"), r"goes under \[personalization\]"),
        (strategy(3), "must be a name"),
        (strategy("fedavg", mu=1), "no key `mu`. It takes none"),
        (strategy("fedprox", mew=1), "no key `mew`"),
        (strategy("fedprox", mu="big"), "`mu` must be a number"),
        (strategy(["fedadam", "fedprox"], mu=-1), "`mu` must be from 0"),
        (strategy(["fedadam", "fedavgm"]), "each replace the server's step"),
        (strategy(["scaffold", "median"], OPEN), "can't work"),
        (strategy("krum", OPEN, faulty=4), "needs 11 devices a round, and there are 10"),
        (strategy("trimmed_mean", OPEN, trim=0.05), "needs 20 devices"),
        (strategy("median_of_means", group=4), "needs 12 devices"),
        (strategy("median_of_means", group=2), "below `min_devices`"),
        (strategy("fedbuff", buffer=11), "can't be above `devices_per_round`"),
        (strategy("ifca", clusters=4), "needs 12 devices"),
        (strategy("ifca", clusters=1), "`clusters` must be from 2"),
        (strategy("ifca", OPEN), "would show each device's cluster"),
        *((strategy(name), "which masks hide") for name in ("median", "trimmed_mean", "krum", "norm_bound")),
        (strategy("median", CENTRAL), "is no sum"),
        (strategy("median_of_means", NOISED), "is no sum"),
        (strategy("fedbuff", NOISED), "a whole round's noise"),
        *((strategy(name, NOISED), "equal weight") for name in ("scaffold", "fednova", "qfedavg", "ifca")),
        (strategy("median", OPEN) | {"compression": {"name": "low_rank"}}, "scale its whole update"),
        (strategy("scaffold") | {"training": {"optimizer": "adam"}}, "steps of SGD"),
        ({"personalization": {"name": "dito"}}, "Did you mean 'ditto'"),
        ({"personalization": {"name": "fedper", "pull": 1}}, "no key `pull`"),
        ({"personalization": {"name": "mixture", "alpha": 2}}, "`alpha` must be from 0 to 1"),
        ({"personalization": {"name": "mixture"}} | strategy("fedprox"), "plain steps of its own"),
        ({"personalization": {"name": "fedbn"}}, "BatchNorm"),
    ],
)
def test_refused_at_submission(tmp_path, tables, words):
    with pytest.raises(EdgefedError, match=words):
        read_submission(Network(tmp_path, [2]).task_with(tables, devices_per_round=10))
