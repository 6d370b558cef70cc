"""What a faulty device does to its replies. Each takes a reply and returns those to send in its place."""

from dataclasses import replace

from edge_agent.core.masking.exchange import Confirmation, Release, Shares, Upload
from edge_agent.core.protocol.messages import Ready


def stalling(kind):
    """It answers every probe, and never this."""
    return lambda reply: [] if isinstance(reply, kind) else [reply]


def garbling_shares(reply):
    if not isinstance(reply, Shares):
        return [reply]
    return [replace(reply, by_recipient={peer: bytes(len(box)) for peer, box in reply.by_recipient.items()})]


def garbling_one_share_and_stalling(reply):
    """To have another device leave as well as itself."""
    if isinstance(reply, Shares):
        victim, box = min(reply.by_recipient.items())
        return [replace(reply, by_recipient=reply.by_recipient | {victim: bytes(len(box))})]
    return [] if isinstance(reply, Release) else [reply]


def releasing_false_shares(reply):
    if not isinstance(reply, Release):
        return [reply]
    return [
        Release(*({peer: each[::-1] for peer, each in part.items()} for part in (reply.shares, reply.seeds)))
    ]


def withholding_shares(reply):
    return [replace(reply, shares={}) if isinstance(reply, Release) else reply]


def repeating(reply):
    return [reply, reply]


MISCHIEF = {
    **{
        f"stalls at {kind.__name__}": stalling(kind)
        for kind in (Ready, Shares, Upload, Confirmation, Release)
    },
    "garbles the shares that it deals": garbling_shares,
    "garbles one share and stalls": garbling_one_share_and_stalling,
    "releases false shares": releasing_false_shares,
    "withholds shares": withholding_shares,
    "says everything twice": repeating,
}
