"""The errors that edgefed raises on purpose."""

from enum import StrEnum


class EdgefedError(Exception):
    """A problem that the user can cure. The message names the cause and the cure."""


class BadMessage(EdgefedError):
    """Bytes from outside that are malformed, forged or out of turn."""


class OverLimit(BadMessage):
    """More than a stated limit allows, from a sender that has proved who it is."""


class BadSum(EdgefedError):
    """A total that wrapped around its ring or holds rubbish. It must be discarded."""


class Reason(StrEnum):
    """Why a device sat a round out. This code is all that the coordinator is told."""

    NO_DATASET = "no_dataset"
    UNREADABLE_DATA = "unreadable_data"
    MISSING_COLUMN = "missing_column"
    MISSING_VALUES = "missing_values"
    NO_ROWS = "no_rows"
    WRONG_SHAPE = "wrong_shape"
    BAD_LABELS = "bad_labels"
    DATA_NOT_FINITE = "data_not_finite"
    UPDATE_NOT_FINITE = "update_not_finite"
    NO_RUNTIME = "no_runtime"
    BAD_PLAN = "bad_plan"
    NOT_ELIGIBLE = "not_eligible"
    NO_RESOURCES = "no_resources"
    POLICY = "policy"
    NO_BUDGET = "no_budget"
    COHORT_TOO_SMALL = "cohort_too_small"
    STALE_ROUND = "stale_round"
    ALREADY_ANSWERED = "already_answered"
    UNSAFE_REQUEST = "unsafe_request"
    DEVICE_ERROR = "device_error"


class SitOut(EdgefedError):
    """The device leaves this round. The message may describe local data, so it stays on the device."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
