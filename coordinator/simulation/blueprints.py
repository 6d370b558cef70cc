"""How simulated devices are made and enrolled. Any process can make any device from its number."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from coordinator.simulation.faults import faulty_bench
from coordinator.simulation.population import Folders, Population
from coordinator.simulation.simulated_device import SimulatedDevice
from coordinator.simulation.traits import Traits, is_faulty
from coordinator.simulation.virtual_time import Processor
from coordinator.simulation_settings import SimulationSettings
from coordinator.store.store import Store
from edge_agent import __version__
from edge_agent.core.identity.certificates import Trust, countersign, endorse
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.protocol.token import Token
from edge_agent.core.randomness import digest, seeded
from edge_agent.data import Datasets
from edge_agent.device.conditions import Always
from edge_agent.device.device import Device
from edge_agent.device.equipment import Equipment
from edge_agent.device.workshop import Bench, Workshop, run_at_once
from edge_agent.state.ledger import Ledger


@dataclass(frozen=True)
class Blueprint:
    """A device that is always there, takes no time and has no fault."""

    secret: bytes
    data: Path
    trust: Trust
    policy: Policy

    def equip(self, bench: Bench, *, visit: int = 0) -> Equipment:
        workshop = Workshop(self.data, Datasets(self.data), self.policy, Always(), bench, run_at_once)
        entropy = seeded(digest("entropy", self.secret, visit))
        return Equipment(SigningKey(self.secret), self.trust, workshop, Ledger(None), entropy, lambda _: None)


@dataclass(frozen=True)
class Cast:
    """Every device of a simulation."""

    seed: bytes
    population: Folders | Population
    dataset: str
    token: Token
    settings: SimulationSettings
    skips_crypto: bool = False

    def blueprint(self, index: int) -> Blueprint:
        return Blueprint(
            self._secret(index), self.population.folder(index), self.token.trust, self.token.policy
        )

    def traits(self, index: int) -> Traits:
        return Traits.of(self.settings, self.seed, index)

    def is_faulty(self, index: int) -> bool:
        return is_faulty(self.settings, self.seed, index, self.population.devices)

    def identity(self, index: int) -> SigningKey:
        return SigningKey(self._secret(index))

    def enrol(self, identities: Iterable[SigningKey], store: Store, coordinator: SigningKey) -> None:
        token, invitation = self.token, SigningKey(self.token.secret)
        applications = (
            endorse(each.public, token.invitation, invitation, token.trust) for each in identities
        )
        if certificates := [countersign(application, coordinator) for application in applications]:
            store.devices.admit_all(certificates, token.terms)

    def equip(self, index: int, bench: Bench, *, visit: int) -> Equipment:
        bench = faulty_bench(bench, self.settings) if self.is_faulty(index) else bench
        equipment = self.blueprint(index).equip(bench, visit=visit)
        workshop = replace(equipment.workshop, datasets=self.population.datasets(index, self.dataset))
        return replace(equipment, workshop=workshop, skips_crypto=self.skips_crypto)

    def animate(
        self, index: int, equipment: Equipment, on_work: Callable[[Processor], None], *, visit: int
    ) -> SimulatedDevice:
        traits = self.traits(index)
        rides_free = "free_ride" in self.settings.faults and self.is_faulty(index)
        processor = Processor(float("inf") if rides_free else traits.steps_per_second, on_work)
        workshop = replace(equipment.workshop, runner=processor.run, stopwatch=processor)
        device = Device(replace(equipment, workshop=workshop), CheckIn(__version__, "simulated"))
        return SimulatedDevice(device, processor, traits, seeded(digest("chance", self.seed, index, visit)))

    def _secret(self, index: int) -> bytes:
        return digest("identity", self.seed, index)
