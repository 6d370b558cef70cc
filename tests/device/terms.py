from dataclasses import replace

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.masking.graph import Assumptions
from edge_agent.core.protocol.blobs import Blob
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.protocol.work import Method, ModelSource, Training

MODEL = ModelSource(b"digest", Blob(b"weights", 3_000_000, 4_000_000))
WORK = Training(DataSpec("sensors"), Blob(b"plan", 1000, 2000), MODEL, 10, Method(1, 0.1, 60), ())


def terms(**changes):
    base = Terms(
        protocol=1,
        task="a",
        name="a",
        round=1,
        epoch=1,
        ticket=1,
        max_devices=10,
        masking=True,
        assumed=Assumptions(),
        work=WORK,
    )
    return replace(base, **changes)
