"""Holds a round's terms against the owner's policy, before anything is downloaded."""

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.policy import MEGABYTE, Policy
from edge_agent.core.privacy.accounting import epsilon_for
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.protocol.work import Answering, Training


def check_terms(terms: Terms, policy: Policy, *, download_bytes: int, bytes_today: int) -> None:
    dataset = terms.work.data.name
    _allow(policy.datasets is None or dataset in policy.datasets, f"uses the dataset {dataset!r}", "datasets")
    _allow(terms.masking or not policy.require_masking, "sends updates unmasked", "require_masking")
    own_noise = terms.own_noise
    _allow(own_noise or not policy.require_noise, "adds no noise on the device", "require_noise")
    if type(work := terms.work) is Answering:
        _allow(own_noise or policy.allow_exact, "asks for counts without this device's noise", "allow_exact")
        _allow(
            work.question.query.unit == "device" or policy.allow_row_unit,
            "hides only single rows",
            "allow_row_unit",
        )
    if own_noise:
        _allow(
            terms.assumed.colluders >= policy.colluders, "sizes its noise for fewer colluders", "colluders"
        )
        if not terms.masking:
            raise SitOut(Reason.UNSAFE_REQUEST, "One device's part of the noise is too little without masks.")
    if terms.max_devices < policy.min_cohort:
        raise SitOut(Reason.COHORT_TOO_SMALL, _because(f"has cohorts of {terms.max_devices}", "min_cohort"))
    check_download(download_bytes, policy)
    check_memory(sum(blob.inflated_size for blob in terms.work.needs(None)), policy)
    if policy.daily_data_mb is not None:
        # The upload's size isn't known yet. Compression keeps it below the model's.
        traffic = download_bytes + (
            terms.work.model.whole.inflated_size if isinstance(terms.work, Training) else 0
        )
        left = policy.daily_data_mb * MEGABYTE - bytes_today
        _allow(
            traffic <= left, f"may move {_mb(traffic)} with {_mb(max(left, 0))} left today", "daily_data_mb"
        )


def check_budget(noise: Noise, policy: Policy, *, on_dataset: float, on_task: float) -> None:
    """Takes the rho that has been spent so far."""
    if on_task + noise.rho > noise.task_rho * (1 + 1e-9):
        raise SitOut(Reason.NO_BUDGET, "This device has given the task all that its epsilon allows.")
    if (epsilon := epsilon_for(on_dataset + noise.rho, policy.delta)) > policy.epsilon * (1 + 1e-9):
        raise SitOut(
            Reason.NO_BUDGET, _because(f"would bring the dataset's epsilon to {epsilon:.3g}", "epsilon")
        )


def check_download(size: int, policy: Policy) -> None:
    _allow(size <= policy.max_download_mb * MEGABYTE, f"downloads {_mb(size)}", "max_download_mb")


def check_memory(needed_bytes: int, policy: Policy) -> None:
    _allow(
        needed_bytes <= policy.max_memory_mb * MEGABYTE,
        f"needs {_mb(needed_bytes)} of memory",
        "max_memory_mb",
    )


def check_time(seconds: float, policy: Policy) -> None:
    if seconds > 60 * policy.max_minutes:
        raise SitOut(Reason.POLICY, _because(f"takes over {policy.max_minutes:g} minutes", "max_minutes"))


def _allow(allowed: bool, task_does: str, key: str) -> None:
    if not allowed:
        raise SitOut(Reason.POLICY, _because(task_does, key))


def _because(task_does: str, key: str) -> str:
    return f"It {task_does}, which `{key}` under [policy] in settings.toml doesn't allow."


def _mb(count: float) -> str:
    return f"{count / MEGABYTE:.1f} MB"
