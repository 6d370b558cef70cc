import csv

import click
import numpy as np
import pytest

from edge_agent.core.errors import EdgefedError

ROWS = 2000


@pytest.fixture
def deal(tmp_path, edgefed):
    numbers = np.arange(ROWS)
    np.savez(tmp_path / "all.npz", x=numbers[:, None], y=numbers % 10, owner=numbers % 7)

    def run(*flags, out="out"):
        edgefed("partition", tmp_path / "all.npz", "--out", tmp_path / out, *flags)
        return [dict(np.load(path)) for path in sorted((tmp_path / out).glob("*/all.npz"))]

    return run


def largest_label_share(hands):
    return np.mean([np.bincount(hand["y"]).max() / len(hand["y"]) for hand in hands])


@pytest.mark.parametrize("scheme", ["iid", "shards", "dirichlet", "quantity", "column --column owner"])
def test_every_row_is_dealt_once_in_order_and_the_seed_decides_where(deal, scheme):
    flags = ("--devices", 5, "--by", *scheme.split())
    first, again, other = (
        [hand["x"].ravel().tolist() for hand in deal(*flags, "--seed", seed)] for seed in (1, 1, 2)
    )
    assert sorted(row for hand in first for row in hand) == list(range(ROWS))
    assert all(hand == sorted(hand) for hand in first)
    assert first == again != other
    assert all((hand["y"] == hand["x"].ravel() % 10).all() for hand in deal(*flags))


def test_each_scheme_skews_what_it_says(deal):
    iid, shards, quantity = (deal("--devices", 20, "--by", by) for by in ("iid", "shards", "quantity"))
    sharp, mild = (deal("--devices", 20, "--by", "dirichlet", "--alpha", alpha) for alpha in (0.05, 100))
    assert {len(hand["y"]) for hand in iid + shards} == {100}
    assert max(len(set(hand["y"])) for hand in shards) == 2
    assert largest_label_share(sharp) > 0.6 > 0.2 > largest_label_share(mild)
    sizes = sorted(len(hand["y"]) for hand in quantity)
    assert sizes[-1] > 10 * sizes[0]
    assert largest_label_share([hand for hand in quantity if len(hand["y"]) > 100]) < 0.2


def test_no_device_is_left_empty_however_sharp_the_skew(deal):
    hands = deal("--devices", 200, "--by", "dirichlet", "--alpha", 0.001)
    assert len(hands) == 200
    assert min(len(hand["y"]) for hand in hands) == 1


def test_a_table_is_dealt_by_a_column_whose_values_never_become_paths(tmp_path, edgefed):
    rows = [["../../up", "1,5", 'a "b"'], ["Zürich", "2,5", "c;d"], ["../../up", "3,5", ""]]
    with (tmp_path / "sites.csv").open("w", encoding="cp1252", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Site", "level", "note"], *rows])
    edgefed(
        "partition", tmp_path / "sites.csv", "--out", tmp_path / "out", "--by", "column", "--column", "site"
    )
    dealt = {
        path.parent.name: list(csv.reader(path.read_text("utf-8").splitlines(), delimiter=";"))[1:]
        for path in tmp_path.glob("out/*/sites.csv")
    }
    assert dealt == {"device-000-up": [rows[0], rows[2]], "device-001-Zürich": [rows[1]]}


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("", "--devices"),
        ("--devices 2001", "there are 2,000"),
        ("--devices 5 --alpha 1", "goes with --by dirichlet"),
        ("--devices 5 --by shards --label yy", "Did you mean 'y'"),
        ("--devices 8 --by column --column owner", "7 values"),
        ("--devices 5 --name ../x", "plain --name"),
    ],
)
def test_an_impossible_deal_is_refused_before_anything_is_written(deal, tmp_path, flags, problem):
    with pytest.raises((EdgefedError, click.UsageError), match=problem):
        deal(*flags.split())
    assert not (tmp_path / "out").exists()


def test_devices_left_from_a_larger_deal_are_not_mixed_in(deal):
    deal("--devices", 6)
    with pytest.raises(EdgefedError, match="device-005"):
        deal("--devices", 5)
