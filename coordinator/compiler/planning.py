"""Joins a network, a loss and an optimiser into a plan."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from math import ceil

from coordinator.compiler.backbone import Front
from coordinator.compiler.emitter import Emitter
from coordinator.compiler.forms import Form
from coordinator.compiler.gradients import backpropagate
from coordinator.compiler.graph import Value, expand, zeros
from coordinator.compiler.losses import Objective, attach_loss, before_activation, example_scores
from coordinator.compiler.memory import standing_bytes, working_bytes
from coordinator.compiler.network import Network
from coordinator.compiler.optimizers import Optimizer, Values
from coordinator.compiler.passes import finish
from coordinator.compiler.passes.in_place import update_in_place
from coordinator.compiler.recipe import Recipe
from coordinator.compiler.roles import Roles
from edge_agent.core import plan as names
from edge_agent.core.errors import EdgefedError
from edge_agent.core.plan import KEPT_FEATURE_BYTES, Coins, Plan, Slicing, Tensor, Turn, numbered
from edge_agent.core.scoring import Scoring

# Slices cost time and a larger plan, so there are none unless they save this much.
_LEAST_SAVING_BYTES = 8 << 20


@dataclass(frozen=True)
class _Pass:
    """The way from a batch to its loss in training."""

    network: Network
    form: Form
    objective: Objective

    @property
    def inputs(self) -> Values:
        return {
            names.FEATURES: self.network.features,
            names.TARGETS: self.objective.targets,
            names.TARGET_WEIGHTS: self.objective.target_weights,
            names.ROW_SHARES: self.form.row_shares,
        } | numbered("coins", self.form.coins)

    @property
    def coins(self) -> tuple[Coins, ...]:
        return tuple(Coins(flips.shape, chance) for flips, chance in self.form.coins.items())

    def gradients(self, wanted: Collection[str], factor: Value | None) -> Values:
        objective, weights = self.objective, {name: self.network.weights[name] for name in wanted}
        slopes = objective.slopes(objective.target_weights * factor if factor else objective.target_weights)
        found = backpropagate(objective.scores, slopes, list(weights.values()))
        return {name: found.get(weight) or zeros(weight.shape) for name, weight in weights.items()}


class Planner:
    """`network_at(rows)` reads the model at a batch size, always with the same weights."""

    def __init__(
        self, network_at: Callable[[int], Network], front: Front, roles: Roles, recipe: Recipe
    ) -> None:
        self._network_at, self._front, self._roles, self._recipe = network_at, front, roles, recipe
        self._network = network = network_at(recipe.batch_size)
        self._weights = {
            name: network.weights[name] for name in sorted(roles.values, key=roles.local.__contains__)
        }
        self._scoring = _scoring(network, front, recipe)
        self._optimizer = Optimizer(recipe, self._weights, roles.local)
        self._emitter = Emitter()
        self._pass_at = cache(self._make_pass)

    def plan(self) -> Plan:
        roles, recipe, whole = self._roles, self._recipe, self._pass_at(self._recipe.batch_size)
        steps = {turn: self._step(whole, group) for turn, group in self._turns().items()}
        in_place = [] if recipe.terms.in_turns else self._in_place(steps["all"])
        step_graphs = {turn: self._emit(whole.inputs, outputs) for turn, outputs in steps.items()}
        working = working_bytes(list(steps["all"].values()))
        working -= 4 * sum(self._state[index].size for index in in_place)
        slicing = self._slicing(working)
        rows = slicing.rows if slicing else recipe.batch_size
        forward_graph = self._forward(rows)
        plan = Plan(
            shapes={name: roles.values[name].shape for name in roles.shared},
            statistics=tuple(name for name in roles.shared if name in roles.statistics),
            local_values={name: Tensor.of(v) for name, v in roles.values.items() if name in roles.local},
            optimizer_shapes=tuple(value.shape for value in self._optimizer.state.values()),
            updated_in_place=tuple(in_place),
            constants=self._emitter.constants,
            inputs=self._front.signature.inputs,
            index_limits=self._front.signature.limits,
            output_shape=self._network.prediction.shape[1:],
            scoring=self._scoring,
            terms=recipe.terms,
            batch_size=int(recipe.batch_size),
            memory_bytes=0,
            step_graphs=step_graphs,
            coins=whole.coins,
            forward_graph=forward_graph,
            slicing=slicing,
            backbone=self._front.backbone(recipe.batch_size),
        )
        standing = standing_bytes(plan)
        return replace(
            plan,
            memory_bytes=standing + working + (KEPT_FEATURE_BYTES if plan.backbone else 0),
            slicing=slicing and replace(slicing, memory_bytes=standing + slicing.memory_bytes),
        )

    @property
    def _state(self) -> list[Value]:
        return [*self._weights.values(), *self._optimizer.state.values()]

    def _turns(self) -> dict[Turn, list[str]]:
        """The tensors that each kind of step changes. The first has them all, and so makes all the state."""
        everything, local = list(self._weights), self._roles.local
        if not self._recipe.terms.in_turns:
            return {"all": everything}
        return {
            "all": everything,
            "shared": self._roles.shared,
            "local": [n for n in everything if n in local],
        }

    def _make_pass(self, rows: int) -> _Pass:
        network = before_activation(self._network_at(rows), self._scoring)
        form = network.form(training=True)
        return _Pass(network, form, attach_loss(network, form.output, self._scoring))

    def _step(self, whole: _Pass, group: list[str]) -> Values:
        trained = [name for name in group if name not in self._roles.statistics]
        changes = self._optimizer.update(lambda factor: whole.gradients(trained, factor))
        members = {self._weights[name] for name in group}
        changes |= {old: new for old, new in whole.form.statistics.items() if old in members}
        return _finished({names.LOSS: whole.objective.loss} | self._next_state(changes))

    def _in_place(self, step: Values) -> list[int]:
        """Changes the step to suit. Returns the places in the state that it can then overwrite."""
        loss, *following = step.values()
        updates = update_in_place(self._state, [loss], following)
        step |= numbered("next_state", (updates.get(index, value) for index, value in enumerate(following)))
        return list(updates)

    def _slicing(self, working: int) -> Slicing | None:
        """Its memory counts only what is in use during a step. What sees the whole batch is never sliced."""
        size, weights = self._recipe.batch_size, 4 * sum(value.size for value in self._weights.values())
        if self._roles.statistics or self._network.has_batch_loss or working < weights + _LEAST_SAVING_BYTES:
            return None
        rows = ceil(size / min(max(working // _LEAST_SAVING_BYTES, 2), 8))
        try:
            piece = self._pass_at(rows)
        except EdgefedError:  # Its file fixes the batch size, in ways that can't be undone.
            return None
        gradients = piece.gradients(self._weights, None)
        outputs = _finished({names.LOSS: piece.objective.loss} | numbered("next_state", gradients.values()))
        needed = working_bytes(list(outputs.values())) + weights
        if needed + _LEAST_SAVING_BYTES > working:
            return None
        updates = {turn: self._update_graph(group) for turn, group in self._turns().items()}
        return Slicing(rows, needed, self._emit(piece.inputs, outputs), updates, piece.coins)

    def _update_graph(self, group: list[str]) -> bytes:
        totals = {name: Value(weight.shape) for name, weight in self._weights.items()}
        changes = self._optimizer.update(
            lambda factor: {n: totals[n] * factor if factor else totals[n] for n in group}
        )
        return self._emit(numbered("gradient", totals.values()), _finished(self._next_state(changes)))

    def _forward(self, rows: int) -> bytes:
        network = before_activation(self._network_at(rows), self._scoring)
        output = network.prediction if network.prediction.rank else expand(network.prediction, (rows,))
        outputs = _finished({names.OUTPUT: output, names.SCORES: example_scores(network, self._scoring)})
        return self._emit({names.FEATURES: network.features, names.TARGETS: network.targets}, outputs)

    def _next_state(self, changes: Mapping[Value, Value]) -> Values:
        return numbered("next_state", (changes.get(value, value) for value in self._state))

    def _emit(self, inputs: Values, outputs: Values) -> bytes:
        standing = (
            {names.LEARNING_RATE: self._optimizer.rate, names.PULL: self._optimizer.pull}
            | numbered("state", self._state)
            | numbered("anchor", self._optimizer.anchors.values())
            | numbered("correction", self._optimizer.corrections.values())
        )
        return self._emitter.emit(inputs | standing, outputs)


def _scoring(network: Network, front: Front, recipe: Recipe) -> Scoring:
    if recipe.loss != "model":
        return recipe.scoring(network.output.shape[1:])
    targets = front.signature.targets
    return Scoring("model", targets.example_shape if targets else (), takes_targets=bool(targets))


def _finished(outputs: Values) -> Values:
    return dict(zip(outputs, finish(list(outputs.values())), strict=True))
