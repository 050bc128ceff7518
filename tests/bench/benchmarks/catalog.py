"""Every benchmark. A family is imported only when it runs, since torch takes seconds to load."""

import importlib
import traceback
from dataclasses import dataclass

from benchmarks.lab import Lab
from benchmarks.rows import Failure, Gap, Rows


@dataclass(frozen=True)
class Benchmark:
    function: str  # as FAMILY.FUNCTION
    hosts: tuple[int, ...]  # how many it can run on
    summary: str

    def run(self, lab: Lab) -> Rows:
        """Yields the benchmark's rows. An exception becomes a last, failed Gap."""
        if (2 if lab.partner else 1) not in self.hosts:
            reason = "it runs on one host" if lab.partner else "it needs two hosts; see --listen"
            yield Gap(self.summary, reason)
            return
        family, name = self.function.split(".")
        try:
            yield from getattr(importlib.import_module(f"benchmarks.{family}"), name)(lab)
        except Exception as error:
            reason = str(error) if isinstance(error, Failure) else traceback.format_exc()
            yield Gap(self.summary, reason.strip(), failed=True)


BENCHMARKS = {
    "push": Benchmark("push.push", (1, 2), "A push from Python"),
    "c-push": Benchmark("c_push.c_push", (1,), "A push from C, its system calls and allocations"),
    "auroc": Benchmark("scoring.auroc", (1, 2), "AUROC, with dense ids"),
    "shuffled": Benchmark("scoring.shuffled", (1, 2), "AUROC, with shuffled ids and duplicates"),
    "ndcg": Benchmark("scoring.ndcg", (1,), "NDCG@10"),
    "spearman": Benchmark("scoring.spearman", (1,), "Spearman's correlation"),
    "local": Benchmark("bulk.local", (1,), "Large tensors on one host"),
    "network": Benchmark("bulk.network", (2,), "Large tensors over each transport, against gloo"),
    "gpu": Benchmark("bulk.gpu", (2,), "Large tensors from a GPU, against NCCL and ib_write_bw"),
    "tcp": Benchmark("wires.tcp", (1,), "The tcp transport, against a bare OpenSSL stream"),
    "ucx": Benchmark("wires.ucx", (1, 2), "The ucx transport, against ucx_perftest"),
    "verbs": Benchmark("wires.verbs", (1, 2), "The verbs transport, against ib_write_bw"),
    "rails": Benchmark(
        "rails.rails", (1,), "Pushes and unreachable rails, on two virtual machines"
    ),
    "straggler": Benchmark("waiting.straggler", (1,), "What a slow rank costs the others"),
    "removal": Benchmark("sharing.removal", (1,), "What one job's slow removal costs another"),
    "journal": Benchmark("journal.journal", (1,), "What the default journal costs"),
    "memory": Benchmark("scale.memory", (1,), "The aggregator's peak memory"),
    "rows": Benchmark("scale.many_rows", (1,), "Ten times the rows"),
    "workers": Benchmark("scale.many_workers", (1,), "1,024 workers"),
    "connect": Benchmark("scale.connect", (1,), "Connecting 1,024 workers"),
    "idle": Benchmark("scale.idle", (1,), "What idle workers cost the aggregator"),
    "gather": Benchmark("waiting.gather", (1, 2), "Even tensors, which suit a plain gather"),
}
