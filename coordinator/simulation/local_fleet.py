"""What `demo` and `simulate` share: a folder of devices, their policy, and knowing when to give up."""

import sys
import time
from pathlib import Path

from coordinator.fleet.invitations import make_token
from coordinator.home import Home
from coordinator.query_task import QueryTask
from coordinator.store.tables import TaskRow
from coordinator.task import Task
from coordinator.words import cure_for, explain_obstacles
from edge_agent.core.errors import Reason
from edge_agent.core.identity.certificates import InvitationTerms
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.token import Token
from edge_agent.core.randomness import Entropy
from edge_agent.core.settings import require


def device_folders(data: Path, task: Task | QueryTask) -> list[Path]:
    require(data.is_dir(), f"{data} is not a folder. --data takes one that holds a folder for each device.")
    folders = sorted(
        path for path in data.absolute().iterdir() if path.is_dir() and not path.name.startswith((".", "__"))
    )
    if isinstance(task, QueryTask):
        task.require_enough(len(folders))
    fewest = task.cohort.min_devices
    require(
        len(folders) >= fewest,
        f"{data} has {len(folders)} device folders, and a round needs at least {fewest} devices "
        f"(`min_devices`). Add folders that each hold {task.data.name}.npz or {task.data.name}.csv.",
    )
    return folders


def token_for(home: Home, task: Task | QueryTask, devices: int, entropy: Entropy) -> Token:
    """Its policy allows whatever the task asks."""
    unlimited = float(sys.maxsize)
    policy = Policy(
        require_masking=task.privacy.masking,
        min_cohort=1,
        colluders=task.privacy.colluders,
        epsilon=unlimited,
        allow_exact=True,
        max_memory_mb=unlimited,
        max_minutes=unlimited,
        max_download_mb=unlimited,
    )
    return make_token(
        home.fleet(),
        home.authority_key(),
        InvitationTerms(devices, time.time() + 86_400, task.cohort.labels),
        policy,
        entropy,
    )


def require_enough_left(row: TaskRow, task: Task | QueryTask, devices: int) -> None:
    """A real fleet would wait for more devices. Here none will come."""
    if not isinstance(task, Task) or Reason.NO_BUDGET in row.sat_out:
        return
    left, fewest = devices - sum(row.sat_out.values()), max(task.cohort.min_devices, task.combining.fewest)
    cure = cure_for(row.sat_out)
    shortfall = f"Round {row.round + 1} needs {fewest} devices, and {max(left, 0)} can take part"
    require(left >= fewest, f"{shortfall}{explain_obstacles(row.sat_out)}. {cure}".strip())
