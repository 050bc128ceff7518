"""One connection to an aggregator, with all that lives as long as it does."""

import contextlib
import os
import threading

from muster._base.errors import Invalid
from muster._evaluator.evaluator import Evaluator
from muster._native import DatasetHandle, WorkerHandle
from muster._session.aggregator import EmbeddedAggregator
from muster._session.call_stack import find_main_thread_frame
from muster._session.rendezvous import Rendezvous

# For closing after a failure: long enough to tell the other ranks, and no more.
QUICK_CLOSE_MS = 1000


class Session:
    """Connects to MUSTER_ADDRESS, else to the aggregator in torch's store, else to a new one."""

    def __init__(self, torch_rank: tuple[int, int] | None) -> None:
        """Connects to the aggregator, first starting one if there is none to find.

        `torch_rank` is a rank and a world size. None leaves them to the launcher.
        """
        main_thread = threading.main_thread().ident or 0
        credentials: tuple[str | None, str | None] = None, None

        def connect(address: str | None, token: str | None) -> WorkerHandle:
            """Returns a new connection, and remembers the address and token for the evaluator."""
            nonlocal credentials
            credentials = address, token
            return WorkerHandle(main_thread, address, token, *torch_rank or (0, 0))

        self.hosted: EmbeddedAggregator | None = None
        self.rendezvous: Rendezvous | None = None
        if os.environ.get("MUSTER_ADDRESS", "").strip():
            self.worker = connect(os.environ["MUSTER_ADDRESS"], os.environ.get("MUSTER_TOKEN"))
        elif (rendezvous := Rendezvous.find()) is not None:
            self.rendezvous = rendezvous
            self.worker, self.hosted = rendezvous.join(connect)
        else:
            self.hosted = EmbeddedAggregator("127.0.0.1")
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.hosted.kill)
                self.worker = connect(self.hosted.address, self.hosted.token)
                _check_single_rank(self.worker)
                on_failure.pop_all()

        stats = self.worker.stats()
        self.rank: int = stats["rank"]
        self.world_size: int = stats["world_size"]
        self.evaluator = Evaluator(*credentials, self.rank)
        self.unfinished: dict[DatasetHandle, str] = {}  # with each one's title, for messages
        # The largest among its datasets, which say how long its exit may wait for other ranks.
        self.max_ranks = 1
        self.max_join_timeout = 0.0
        self.has_torch_rank = torch_rank is not None
        self._gpu_arrays_lock = threading.Lock()
        self._gpu_arrays: list[tuple[int, object]] = []  # with the bytes pushed up to their end

    def keep_until_stored(self, gpu_arrays: object) -> None:
        """Keeps the last push's GPU arrays alive, and releases those whose rows are stored."""
        stats = self.worker.stats()
        stored = stats["bytes"] - stats["unacknowledged_bytes"]
        with self._gpu_arrays_lock:
            self._gpu_arrays = [(end, arrays) for end, arrays in self._gpu_arrays if end > stored]
            self._gpu_arrays.append((stats["bytes"], gpu_arrays))

    def check_rank_is_known(self) -> None:
        """Raises Invalid in a child of mp.spawn that has no process group to tell it its rank."""
        works_alone = self.hosted and not self.rendezvous and not self.has_torch_rank
        if works_alone and find_main_thread_frame("torch.multiprocessing.spawn", "_wrap"):
            raise Invalid(
                "this process was started by mp.spawn, and does not know its rank; call "
                "torch.distributed.init_process_group first, or pass ranks=1 if it works alone"
            )


def _check_single_rank(worker: WorkerHandle) -> None:
    """Closes the worker, and raises Invalid, if its job has several ranks.

    They could not find an aggregator that this rank has started on its own.
    """
    if (world_size := worker.stats()["world_size"]) > 1:
        worker.close(QUICK_CLOSE_MS)
        raise Invalid(
            f"this is one of {world_size} ranks, and they have no way to agree on an aggregator; "
            "call torch.distributed.init_process_group first, start the job with `muster run -- "
            "COMMAND`, or set MUSTER_ADDRESS"
        )
