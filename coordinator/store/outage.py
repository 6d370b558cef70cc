"""The ways in which the store as a whole can be out of use."""


class Outage(Exception):
    """The transaction took effect wholly or not at all. The message names the cause and the cure.

    It is no `EdgefedError`, so that nothing takes it for the fault of one task or one device.
    """


class Damaged(Outage):
    """Waiting is unlikely to cure it."""
