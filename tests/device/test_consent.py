import pytest

from edge_agent.core.errors import SitOut
from edge_agent.core.policy import Policy
from edge_agent.device.consent import check_terms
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
