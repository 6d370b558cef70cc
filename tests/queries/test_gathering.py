"""Devices come and go, coordinators restart, and a query still counts each device once."""

import pytest

from coordinator.results import write_results
from edge_agent.core.masking.exchange import Confirmation, Shares
from edge_agent.core.queries import Inquiry
from tests.queries.fleets import AGES, EXACT, ages


def test_by_default_a_query_takes_those_who_are_there_and_says_how_many_were_not(fleet_of):
    fleet = fleet_of(ages(30, 30, 30, 30, 50, 50), **AGES, **EXACT).only(range(5))
    fleet.kill(0)
    result = fleet.run(seconds=5).result
    assert (result["counts"], result["devices"], result["absent"]) == ([3, 1], 4, 2)


def test_a_round_waits_while_devices_are_still_arriving(fleet_of):
    fleet = fleet_of(ages(*[30] * 7), **AGES, **EXACT)
    for present in range(3, 7):
        fleet.only(range(present)).idle(1)
    assert fleet.run().answers() == [1] * 6 + [0]


def test_a_query_gathers_until_it_has_its_devices_and_counts_each_once(fleet_of):
    fleet = fleet_of(ages(*[30] * 3, *[50] * 9), **AGES, **EXACT, devices=7)
    assert "3 counted so far" in fleet.only(range(3)).idle(60).task.detail
    result = fleet.only(range(12)).run().result
    assert (result["counts"], result["absent"]) == ([3, 4], 0)
    assert sorted(fleet.answers()) == [0] * 5 + [1] * 7


def test_a_query_gathers_until_its_deadline(fleet_of):
    fleet = fleet_of(ages(*[30] * 3, *[50] * 6), **AGES, **EXACT, deadline=80)
    fleet.only(range(3)).idle(30).only(range(3, 6)).idle(11).only([])
    assert fleet.task.state == "running"
    result = fleet.run(seconds=41).result
    assert (result["counts"], result["absent"]) == ([3, 3], 3)


@pytest.mark.parametrize("keys", [{"devices": 4}, {"deadline": 100}], ids=str)
def test_a_round_waits_for_a_device_that_could_not_have_one_of_its_own(fleet_of, keys):
    fleet = fleet_of(ages(30, 30, 30, 50), **AGES, **EXACT, **keys).only(range(3)).idle(50)
    assert fleet.only(range(4)).run().result["counts"] == [3, 1]


def test_it_stops_waiting_for_that_device_once_others_leave(fleet_of):
    fleet = fleet_of(ages(*[30] * 6), **AGES, **EXACT, deadline=1000).only(range(5)).idle(10)
    assert fleet.only(range(4)).run(seconds=5).result["devices"] == 4


def test_intervals_widen_with_the_noise_of_each_round(fleet_of):
    fleet = fleet_of(["age\n" + "30\n" * 99] * 6, **AGES, unit="row", devices=6)
    figure = fleet.only(range(3)).idle(5).only(range(6)).run().result["figures"][0]
    # Epsilon 1 takes a deviation of 4.53. Each of six devices adds half of its variance.
    assert figure["high"] - figure["value"] == pytest.approx(1.96 * 4.53 * 3**0.5, rel=0.01)


def test_a_device_that_vanishes_in_mid_sum_is_not_counted(fleet_of):
    fleet = fleet_of(ages(30, 30, 30, 30, 50), **AGES, **EXACT)
    fleet.before_reply(4, Shares, lambda _: fleet.kill(4))
    result = fleet.run().result
    assert (result["counts"], result["absent"]) == ([4, 0], 1)


def test_a_restarted_coordinator_keeps_its_sums_and_gives_devices_time_to_return(fleet_of):
    fleet = fleet_of(ages(*[30] * 3, *[50] * 3), **AGES, **EXACT, deadline=20).only(range(3)).idle(5)
    fleet.restart_coordinator()
    assert fleet.idle(40).only(range(6)).run().result["counts"] == [3, 3]
    assert fleet.answers() == [1] * 6


def test_a_restart_between_stages_repeats_none(fleet_of):
    fleet = fleet_of(["word\nyes\n"] * 4, kind="heavy_hitters", column="word", **EXACT)
    fleet.before_reply(0, Shares, lambda _: fleet.restart_coordinator(), skip=2)
    assert fleet.run().result["strings"] == ["yes"]
    assert fleet.answers() == [5] * 4


def test_noise_is_never_drawn_twice_for_a_round_that_was_lost(fleet_of):
    fleet = fleet_of(ages(30, 30, 30), **AGES, unit="row")
    fleet.before_reply(0, Confirmation, lambda _: fleet.restart_coordinator())
    assert "even if its round was lost" in fleet.run().task.detail
    assert fleet.charges() == pytest.approx([0.02436] * 3, rel=0.01)


def test_a_fault_in_concluding_pauses_the_query_and_loses_no_answer(fleet_of, monkeypatch):
    fleet = fleet_of(ages(*[30] * 6), **AGES, **EXACT).only(range(3))
    with monkeypatch.context() as patch:
        patch.setattr(Inquiry, "result", lambda _: 1 / 0)
        assert fleet.run().task.state == "paused"
    fleet.store.tasks.change(fleet.task_id, while_in=["paused"], state="running")
    assert fleet.run().result["counts"] == [3, 0]
    assert fleet.answers() == [1, 1, 1, 0, 0, 0]


def test_a_series_keeps_its_beat_sees_new_rows_and_records_its_gaps(fleet_of, tmp_path):
    fleet = fleet_of(ages(30, 30, 30), **AGES, **EXACT, every=40, repeats=3).idle(5).only([]).idle(70)
    assert "the last had no result" in fleet.task.detail
    (fleet.folders[0] / "log.csv").write_text("age\n30\n50\n")
    fleet.only(range(3)).run()
    result = write_results(fleet.store, fleet.task_id, tmp_path / "run")
    first, last = result["series"]
    assert (first["counts"], last["counts"], result["counts"]) == ([3, 0], [3, 1], [3, 1])
    assert last["asked_at"] - first["asked_at"] == pytest.approx(80, abs=1e-3)
    assert [gap["asked_at"] - first["asked_at"] for gap in result["gaps"]] == pytest.approx([40], abs=1e-3)
    assert "1 run gave nothing" in (tmp_path / "run/report.html").read_text()


def test_a_series_ends_when_the_devices_have_spent_their_budget(fleet_of):
    fleet = fleet_of(ages(30, 30, 30), **AGES, unit="row", every=2)
    for index in range(3):
        fleet.set_policy(index, epsilon=1.5)
    result = fleet.run().result
    assert (result["state"], len(result["series"])) == ("finished", 2)
    assert result["series_epsilon"] == pytest.approx(1.45, abs=0.02)
    assert "out of privacy budget" in result["detail"]


def test_a_series_with_no_result_at_all_has_failed(fleet_of):
    assert fleet_of(["weight\n70\n"] * 3, **AGES, **EXACT, every=1, repeats=2).run().task.state == "failed"
