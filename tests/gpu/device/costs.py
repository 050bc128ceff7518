"""Prints what a push costs the host and the stream, beside other ways to keep a batch's outputs.

Run it under `muster run`. Its argument is a directory with torchmetrics, in case Python lacks that.
"""

import statistics
import sys
import time

import torch
from dlpack_only import DLPackOnly

import muster

WARM_UPS, REPEATS = 10, 100
KERNEL_CYCLES = 2_000_000  # about a millisecond
LINE = "{:<52}{:>8}{:>12}{:>16}{:>10}"


def time_once(step, is_busy):
    """The microseconds that the host spends in `step`, and that the stream does."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    if is_busy:
        torch.cuda._sleep(KERNEL_CYCLES)
    start.record()
    began = time.perf_counter()
    step()
    on_host = time.perf_counter() - began
    end.record()
    end.synchronize()
    return on_host * 1e6, start.elapsed_time(end) * 1e3


def report(name, rows, step, settle=lambda: None):
    """Prints medians. Only behind a kernel is the stream's time free of the host's launches."""

    def medians(is_busy):
        times = []
        for _ in range(WARM_UPS + REPEATS):
            times.append(time_once(step, is_busy))
            settle()
        return [f"{statistics.median(each):.1f}" for each in zip(*times[WARM_UPS:], strict=True)]

    print(LINE.format(name, rows, medians(False)[0], *medians(True)))


def report_push(name, rows, **columns):
    with muster.open("cost", key=None) as out:
        report(name, rows, lambda: out.push(**columns), out.flush)
    assert out.result().rows == 2 * (WARM_UPS + REPEATS) * rows
    return out.stats()


def report_all(rows):
    from torchmetrics.classification import BinaryAUROC

    probs = torch.rand(rows, 2, device="cuda")
    score, label = probs[:, 1].contiguous(), torch.randint(2, (rows,), device="cuda")
    index = torch.arange(rows, device="cuda")
    report_push("push of three columns", rows, index=index, score=score, label=label)
    report(".cpu() of three columns", rows, lambda: (index.cpu(), score.cpu(), label.cpu()))
    for validates in True, False:
        metric = BinaryAUROC(validate_args=validates).to(score.device)
        name = f"torchmetrics' BinaryAUROC(validate_args={validates})"
        report(name, rows, lambda metric=metric: metric.update(score, label))
    report_push("push of one column", rows, score=score)
    report_push("push of probs[:, 1], by contiguous()", rows, score=probs[:, 1])
    return report_push("push of probs[:, 1], by a pitched copy", rows, x=DLPackOnly(probs[:, 1]))


sys.path.append(sys.argv[1])
print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; medians, in microseconds")
print(LINE.format("", "rows", "host, idle", "host, busy GPU", "stream"))
for batch_size in 256, 16384:
    stats = report_all(batch_size)
print(f"Pushes went over {stats['transport']}, by the {stats['gpu_path']} path.")
