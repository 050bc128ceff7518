"""Takes a fork of a rank out of the job, so that a metric never waits for the other ranks."""

import os
import re
import sys
from typing import Any

from muster._base.errors import Invalid

# Launchers' variables, with the values that make a library start a job of one process.
_JOB_OF_ONE = {
    **dict.fromkeys(("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK"), "0"),
    **dict.fromkeys(("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"), "1"),
    **dict.fromkeys(("LOCAL_WORLD_SIZE", "SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"), "1"),
    "SLURM_PROCID": "0",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "TORCHELASTIC_USE_AGENT_STORE": "False",
}
_COLLECTIVES = r"_?(all_?(reduce|gather|to_?all)|(monitored_)?barrier|broadcast|gather|re(cv|duce)"
_COLLECTIVES += r"|scatter|send)"


def leave_job() -> None:
    """Makes libraries see a job of one process, and the collectives of the rank's groups fail."""
    os.environ.update({name: value for name, value in _JOB_OF_ONE.items() if name in os.environ})
    distributed: Any = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return
    ranks_groups = list(distributed.distributed_c10d._world.pg_map)
    for name in dir(distributed.ProcessGroup):
        if re.match(_COLLECTIVES, name):
            _refuse_for(ranks_groups, distributed.ProcessGroup, name)
    originals = distributed.is_initialized, distributed.init_process_group

    def start_own_group(*arguments: Any, **options: Any) -> None:
        """Forgets the rank's default group, and starts another."""
        distributed.is_initialized, distributed.init_process_group = originals
        distributed.distributed_c10d._update_default_pg(None)
        distributed.init_process_group(*arguments, **options)

    # Libraries ask this before they synchronize. get_rank and the like go on working.
    distributed.is_initialized = lambda: False
    distributed.init_process_group = start_own_group


def _refuse_for(groups: list[object], group_type: type, name: str) -> None:
    """Makes the collective method `name` raise Invalid when it is called on one of `groups`."""
    collective = getattr(group_type, name)

    def checked(group: object, *arguments: Any, **options: Any) -> Any:
        """Calls the collective, unless the group is the rank's."""
        if group in groups:
            raise Invalid(
                "a metric cannot call a collective of torch.distributed, since it runs on one rank "
                "only; its table already has the rows of all ranks, so leave the collective out"
            )
        return collective(group, *arguments, **options)

    setattr(group_type, name, checked)
