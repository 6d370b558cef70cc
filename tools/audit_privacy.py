"""Audits edgefed's own simulation: can its uploads be inverted, and can its members be told apart?

Each check has a control, without the protection, in which the attack must succeed. It exits with an error
if a protection fails or a control doesn't.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import numpy as np
from benchmarking.examples import FOLDER
from benchmarking.problems import Problem, linear, read_images, two_nn, weights_in
from benchmarking.tables import show_table
from scipy.stats import beta

from coordinator.compression.settings import CompressionSettings
from coordinator.privacy_settings import PrivacySettings
from edge_agent.core.compression.layout import Layout, Total
from edge_agent.core.masking.exchange import Upload
from edge_agent.core.masking.ring import unpack_vector
from edge_agent.core.privacy.accounting import rho_for
from edge_agent.core.protocol.messages import Reply, Request
from edge_agent.core.records import unpack
from edge_agent.core.segments import update_segment
from edge_agent.device.contributor import Contributor

DEVICES, CANARIES = 10, 2000
RECOVERED, NOTHING = 0.99, 0.2
"""Correlations with an image. The best of 2,000 guesses at random reaches about 0.13."""
RISK = 0.01
"""The chance that an estimate's lower bound is above the truth."""

Layer = tuple[np.ndarray, np.ndarray]


@contextmanager
def first_layers() -> Iterator[list[Layer]]:
    """Decodes the first layer of each upload that the coordinator gets, as if it were a sum of one."""
    layers, layouts, answer = [], {}, Contributor.answer

    def recording(device: Contributor, request: Request) -> Reply:
        if packed := getattr(request, "layout", None):
            layouts[device] = unpack(packed, Layout)
        reply = answer(device, request)
        if isinstance(reply, Upload) and update_segment(0) in (layout := layouts[device]).codecs:
            total = Total(layout, layout.split(unpack_vector(layout.rings, reply.rings)), 1)
            layers.append((total.decode(update_segment(0)), total.decode(update_segment(1))))
        return reply

    with patch.object(Contributor, "answer", recording):
        yield layers


def likeness(layers: list[Layer], images: np.ndarray) -> float:
    """A neuron's weights move by its input times what its bias moves by, so each neuron is a guess.

    Returns the correlation of an image with the best guess, averaged over the images.
    """
    guesses = np.concatenate(
        [weight.reshape(len(bias), -1)[bias != 0] / bias[bias != 0, None] for weight, bias in layers]
    )
    return float(np.corrcoef(images, guesses)[: len(images), len(images) :].max(axis=1).mean())


def inversion(mnist: Path, scratch: Path) -> bool:
    x, y = read_images(mnist, "t10k")
    images, devices = x[:DEVICES], [(x[[index]], y[[index]]) for index in range(DEVICES)]
    problem = Problem(
        scratch, two_nn(), "cross_entropy", devices, (x[:2], y[:2]), rounds=1, learning_rate=0.1
    )

    def views(privacy: PrivacySettings) -> tuple[list[Layer], list[Layer]]:
        with first_layers() as uploads:
            outcome = problem.run(
                0, skip_crypto=False, workers=1, compression=CompressionSettings("none"), privacy=privacy
            )
        (weight, bias, *_), (old_weight, old_bias, *_) = map(weights_in, (outcome.model, problem.model))
        return uploads, [(weight - old_weight, bias - old_bias)]

    unmasked, _ = views(PrivacySettings(masking=False))
    masked, exact_sum = views(PrivacySettings())
    _, noised_sum = views(PrivacySettings(epsilon=8))
    scores = [likeness(layers, images) for layers in (unmasked, masked, exact_sum, noised_sum)]
    names = [
        "Each upload, unmasked",
        "Each upload, masked",
        "The sum, without noise",
        "The sum, at epsilon 8",
    ]
    show_table(
        f"Gradient inversion on the 2NN: {DEVICES} devices with one image each.",
        ["What is inverted", "Correlation with the image"],
        [(name, f"{score:.3f}") for name, score in zip(names, scores, strict=True)],
    )
    return scores[0] > RECOVERED and max(scores[1], scores[3]) < NOTHING


def epsilon_shown(inside: np.ndarray, outside: np.ndarray, delta: float) -> float:
    """A lower bound from the best of a few thresholds, with Clopper and Pearson's intervals."""
    shares = (0.5, 0.8, 0.95, 0.99, 1)
    risk, best = RISK / (2 * len(shares)), 0.0
    for threshold in np.quantile(outside, shares):
        hits, false_hits = (inside > threshold).sum(), (outside > threshold).sum()
        true_rate = beta.ppf(risk, hits, len(inside) - hits + 1) if hits else 0
        false_rate = beta.ppf(1 - risk, false_hits + 1, len(outside) - false_hits)
        best = max(best, math.log(max(true_rate - delta, false_rate) / false_rate))
    return best


def membership(scratch: Path) -> bool:
    """Each canary device alone can move one weight, by the whole clip. A random half hold zeros instead."""
    member = np.random.default_rng(0).permutation(CANARIES) % 2 == 0
    rows = np.diag(member).astype(np.float32)
    devices = [(row[None], np.float32([[100]])) for row in rows]
    training = {"rounds": 1, "devices_per_round": CANARIES, "batch_size": 1, "learning_rate": 1}
    problem = Problem(scratch, linear(CANARIES, 1, bias=False), "mse", devices, devices[0], **training)
    noised = [PrivacySettings(epsilon=epsilon, clip=1) for epsilon in (1, 4, 8)]
    table, passed = [], True
    for privacy in [*noised, PrivacySettings(epsilon=4, clip=1, noise="central"), PrivacySettings()]:
        scores = weights_in(problem.run(0, workers=1, privacy=privacy).model)[0].ravel()
        inside, outside = scores[member], scores[~member]
        shown = epsilon_shown(inside, outside, privacy.delta)
        if not privacy.epsilon:
            table.append(["none", "", f"{shown:.2f}", "", ""])
            passed &= shown > 4
            continue
        # Tighter than epsilon: what is charged promises a gap of at most this many deviations.
        gap, allowed = (
            (inside.mean() - outside.mean()) / outside.std(),
            math.sqrt(2 * rho_for(privacy.epsilon, privacy.delta)),
        )
        table.append([f"{privacy.epsilon:g}", privacy.noise, f"{shown:.2f}", f"{gap:.2f}", f"{allowed:.2f}"])
        passed &= shown <= privacy.epsilon and gap <= allowed + 3 * math.sqrt(4 / CANARIES)
    show_table(
        f"Membership inference on {CANARIES:,} canary devices. A gap is in deviations of the noise, "
        f"give or take {math.sqrt(4 / CANARIES):.2f}.",
        ["Epsilon promised", "Noise", "Epsilon shown, at least", "Members' gap", "Gap allowed"],
        table,
    )
    return passed


@click.command(help=__doc__)
@click.argument("mnist", type=FOLDER)
def main(mnist: Path) -> None:
    with TemporaryDirectory() as scratch:
        passed = [inversion(mnist, Path(scratch, "images")), membership(Path(scratch, "canaries"))]
    if not all(passed):
        raise click.ClickException("The audit failed.")


if __name__ == "__main__":
    main()
