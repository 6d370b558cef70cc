import pytest

from edge_agent.core.errors import SitOut
from edge_agent.core.policy import Policy
from edge_agent.core.privacy.accounting import rho_for
from edge_agent.core.privacy.noise import Noise
from edge_agent.device.consent import check_budget, check_terms
from tests.device.terms import terms


@pytest.mark.parametrize(
    ("key", "strict", "lenient", "changes"),
    [
        ("datasets", ("photos",), ("photos", "sensors"), {}),
        ("datasets", (), None, {}),
        ("require_masking", True, False, {"masking": False}),
        ("min_cohort", 11, 10, {}),
        ("max_download_mb", 2.9, 3.1, {}),
        ("max_memory_mb", 3.9, 4.1, {}),
        ("daily_data_mb", 7.9, 8.1, {}),
    ],
)
def test_the_policy_wins_and_the_refusal_names_its_key(key, strict, lenient, changes):
    traffic = {"download_bytes": 3_001_000, "bytes_today": 1_000_000}
    check_terms(terms(**changes), Policy(**{key: lenient}), **traffic)
    with pytest.raises(SitOut, match=key):
        check_terms(terms(**changes), Policy(**{key: strict}), **traffic)


@pytest.mark.parametrize(
    ("changes", "policy", "why"),
    [
        ({}, Policy(require_noise=True), "require_noise"),
        ({"noise": Noise(1, 1, central=True)}, Policy(require_noise=True), "require_noise"),
        ({"noise": Noise(1, 1)}, Policy(colluders=0.2), "colluders"),
        ({"noise": Noise(1, 1), "masking": False}, Policy(require_masking=False), "too little without masks"),
    ],
)
def test_noise_that_falls_short_of_the_policy_is_refused(changes, policy, why):
    check_terms(terms(noise=Noise(1, 1)), Policy(require_noise=True), download_bytes=0, bytes_today=0)
    with pytest.raises(SitOut, match=why):
        check_terms(terms(**changes), policy, download_bytes=0, bytes_today=0)


def test_a_device_holds_both_the_task_and_the_dataset_to_their_epsilon():
    noise, limit = Noise(0.1, 0.3), rho_for(10, 1e-6)
    check_budget(noise, Policy(), on_dataset=limit - 0.1, on_task=0.1 + 0.1)
    with pytest.raises(SitOut, match="given the task all"):
        check_budget(noise, Policy(), on_dataset=0, on_task=0.21)
    with pytest.raises(SitOut, match="`epsilon`"):
        check_budget(noise, Policy(), on_dataset=limit - 0.09, on_task=0)
