"""One connection to an aggregator, with all that lives as long as it does."""

import contextlib
import functools
import multiprocessing
import os
import threading
import weakref
from typing import NamedTuple

from muster._base.errors import Disconnected, Error, Invalid
from muster._base.messages import log
from muster._evaluator import owed_files
from muster._evaluator.evaluator import Evaluator
from muster._evaluator.owed_files import Saver
from muster._files.partial import PartialFile
from muster._native import DatasetHandle, WorkerHandle, identify_launch
from muster._session.aggregator import EmbeddedAggregator
from muster._session.gpu_arrays import GpuArrays
from muster._session.ranks import Place, is_pool_worker
from muster._session.rendezvous import Rendezvous
from muster._session.served import Credentials, find_launch_name, notes_folder
from muster._session.step_folder import StepFolder
from muster._session.store import group_store_has_gone, has_torchrun_store

# For closing after a failure: long enough to tell the other ranks, and no more.
QUICK_CLOSE_MS = 1000

# Each launch has an embedded aggregator of its own, so there they can all have one identity.
_EMBEDDED_LAUNCH = "embedded"
# A rank's number on its host. Slurm's is last, since the other launchers may run under it.
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


@functools.cache
def _report_unused_rdma(warning: str) -> None:
    """Prints the warning once, and only on a host's first rank if the launcher says which."""
    if next(filter(None, map(os.getenv, _LOCAL_RANKS)), "0") == "0":
        log(f"rows go over TCP, since {warning}")


class Login(NamedTuple):
    """What a session logs in with, besides its rank."""

    address: str
    token: str | None
    launch_id: str | None  # None leaves that to libworker and the aggregator

    def __repr__(self) -> str:
        """Leaves out the token, since debuggers and error reporters show local variables."""
        return f"Login({self.address!r}, launch_id={self.launch_id!r})"


class Session:
    """Connects to a given aggregator, else to one that another rank names, else to a new one."""

    def __init__(
        self,
        place: Place,
        credentials: Credentials | None,
        parents_login: Login | None,
        own_group: bool,
        for_shared_dataset: bool,
        step_ranks: int | None,
    ) -> None:
        """Connects to the aggregator, first starting one if there is none to find.

        `parents_login` is what this rank agreed on with the others before it forked this process.
        `own_group` says that this process has itself initialised torch.distributed. Unless
        `for_shared_dataset`, it does without that group's store if rank 0 has ended it.
        `step_ranks` is set for the tasks of a Slurm step that have no store: it is how many of them
        open this session's datasets.
        """
        self._place = place
        self._launch_name = find_launch_name(credentials)
        self.rank, self.world_size = place
        self.hosted: EmbeddedAggregator | None = None
        self.rendezvous: Rendezvous | None = None
        self.step_folder: StepFolder | None = None
        self._lacked_group = False  # through which to agree on its launch
        self._lacked_store = False  # since rank 0 had destroyed its group, or exited
        self._may_lack_store = own_group and not for_shared_dataset and not has_torchrun_store()
        # The largest among its datasets, which say how long its exit may wait for other ranks.
        self.max_ranks = 1
        self.max_join_timeout = 0.0
        if parents_login:
            self._connect(parents_login)
        elif step_ranks == 1:
            self._connect_to_own()
        elif step_ranks:
            self.step_folder = StepFolder(place, step_ranks, self._launch_name)
            self.hosted = self.step_folder.join_aggregator(self._connect_to_shared)
        elif credentials is None:
            self._connect_to_embedded()
        else:
            launch_id = self._agree_on_launch(own_group)
            self._connect(Login(credentials.address, credentials.token, launch_id))

        self.evaluator = Evaluator(self.login.address, self.login.token, self.rank)
        self.unfinished: dict[DatasetHandle, tuple[str, PartialFile]] = {}  # the str is a title
        self.standing_by: weakref.WeakSet[PartialFile] = weakref.WeakSet()
        self.may_end_abruptly = is_pool_worker()  # with no exit handlers
        # The end of its own `muster.serve` block leaves it connected, and so waits for no rows.
        is_host = credentials is not None and credentials.served_by == os.getpid()
        self.flushes_at_finish = self.may_end_abruptly or is_host
        self.saver = self._make_saver(credentials)
        self.gpu_arrays = GpuArrays(self.worker)

    def _make_saver(self, credentials: Credentials | None) -> Saver:
        """What this session's files share. A child of `muster.serve` or a pool tells its parent."""
        saver = Saver(self.worker, self.rank)
        if credentials and credentials.served_by not in (None, os.getpid()):
            saver.notes = notes_folder(credentials.token)
            saver.leaves_to_parent = self.may_end_abruptly
        elif self.may_end_abruptly and (parent := multiprocessing.parent_process()):
            saver.notes = notes_folder(parent_pid=parent.pid or 0)
        return saver

    def _connect(self, login: Login) -> None:
        """Logs in to an aggregator, and sets `worker` and `login`."""
        main_thread = threading.main_thread().ident or 0
        self.worker = WorkerHandle(
            main_thread,
            login.address,
            login.token,
            *self._place,
            launch="" if login.launch_id else self._launch_name,
            launch_id=login.launch_id,
        )
        self.login = login
        if warning := self.worker.stats()["transport_warning"]:
            _report_unused_rdma(warning)

    def _connect_to_embedded(self) -> None:
        """Connects to the aggregator that a rank of this job has started, or else starts one.

        It keeps one that it starts in `hosted`. Several ranks share the address through
        torch.distributed's store; raises Invalid if there is none.
        """
        if self.world_size > 1:
            try:
                self._connect_through_store()
                return
            except Disconnected:
                if not (self._may_lack_store and group_store_has_gone()):
                    raise
                self._lacked_store = True
        self._connect_to_own()

    def _connect_to_shared(self, address: str, token: str) -> None:
        """Logs in to an embedded aggregator that the ranks have agreed on."""
        self._connect(Login(address, token, _EMBEDDED_LAUNCH))

    def _connect_to_own(self) -> None:
        """Starts an aggregator that no other rank knows of, and logs in."""
        self.hosted = EmbeddedAggregator("127.0.0.1")
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.hosted.close)
            self._connect(Login(self.hosted.address, self.hosted.token, None))
            on_failure.pop_all()

    def _find_rendezvous(self) -> Rendezvous | None:
        """As Rendezvous.find. Raises Disconnected if the store has gone and can be done without.

        A call to such a store would have torch print a warning.
        """
        if self._may_lack_store and group_store_has_gone():
            raise Disconnected("torch.distributed's store has gone")
        return Rendezvous.find(self._place, lambda: self.max_ranks)

    def _connect_through_store(self) -> None:
        """As `_connect_to_embedded`, for several ranks that have a store."""
        rendezvous = self._find_rendezvous()
        if rendezvous is None:
            raise Invalid(
                f"this is one of {self.world_size} ranks, and they have no way to agree on an "
                "aggregator; call torch.distributed.init_process_group first, start the job with "
                "`muster run -- COMMAND`, put their parent in `with muster.serve():`, or set "
                "MUSTER_ADDRESS. If it works alone, pass rank=0 and world_size=1"
            )
        self.hosted = rendezvous.join_aggregator(self._connect_to_shared)
        self.rendezvous = rendezvous

    def _agree_on_launch(self, own_group: bool) -> str | None:
        """Agrees with the other ranks, through torch's store, on an id for this run of the job.

        Returns None if no id is needed, as when the launcher gives one, or none can be had.
        `own_group` says that this process has itself initialised torch.distributed. It keeps the
        store that it has used, or notes that it needed a process group and had none.
        """
        if os.environ.get("MUSTER_STARTED_BY") == str(os.getppid()):  # by `muster run -n`
            return None
        if self.world_size == 1 or self._launch_name:
            return None
        # mp.spawn may start ranks many times inside one launch of another launcher's.
        spawned = own_group and multiprocessing.parent_process() and not has_torchrun_store()
        if identify_launch(self.world_size) and not spawned:
            return None
        if not own_group and not has_torchrun_store():
            self._lacked_group = True
            return None
        # The store goes with rank 0, if that has exited with no use for Muster.
        try:
            if rendezvous := self._find_rendezvous():
                launch_id, self.rendezvous = rendezvous.agree_on_launch(), rendezvous
                return launch_id
        except Disconnected:
            self._lacked_store = self._may_lack_store
        return None

    def is_provisional(self, for_shared_dataset: bool) -> bool:
        """Whether a new session should replace this one, now that the process has a process group.

        That is so if it has opened no dataset of several ranks, and either lacked a group in which
        to agree on its launch or, with `for_shared_dataset`, used one that has been replaced or
        whose store had gone. The other ranks may connect only now, and agree on their launch
        through the present group.
        """
        has_new_group = self.rendezvous is not None and self.rendezvous.is_of_earlier_group()
        return self.max_ranks == 1 and (
            self._lacked_group or (for_shared_dataset and (has_new_group or self._lacked_store))
        )

    def discard(self) -> None:
        """Frees a session whose aggregator has stopped, with no wait and no error."""
        self.evaluator.stop()
        owed_files.forget([self.saver])
        with contextlib.suppress(Error):
            self.worker.close(0)
