"""The Python package against torch on a real GPU. Run it under `muster run`."""

import contextlib
import faulthandler
import gc
import signal
import unittest

import torch
from dlpack_only import DLPackOnly

import muster

# About two seconds: far longer than a push takes, unless it waits for the stream.
SLOW_KERNEL_CYCLES = 4_000_000_000


def pushed(out):
    """Column x, as the aggregator has it."""
    return out.result().table().torch("x")


class TorchPushes(unittest.TestCase):
    """These run under each of torch's allocators."""

    @classmethod
    def setUpClass(cls):
        with muster.open("set-up", key=None) as out:
            for gpu in range(torch.cuda.device_count()):
                out.push(x=torch.zeros(1, device=gpu))
        print(out.stats())

    def test_gpu_scores_cpu_labels_and_a_list_of_ids(self):
        with muster.open("mixed", metrics={"auc": "auroc(score, label)"}) as out:
            score = torch.tensor([0.1, 0.8, 0.6, 0.4, 0.9], device="cuda")
            out.push(id=[0, 1, 2, 3, 4], score=score, label=torch.tensor([0, 1, 0, 1, 1]))
        self.assertAlmostEqual(out.result()["auc"], 5 / 6, places=15)

    def test_python_metrics_use_the_gpu_as_it_was_at_finish(self):
        model = torch.nn.Linear(1, 1, device="cuda")
        metrics = {
            "model": lambda table: model(table.torch("x").cuda()).sum().item(),
            "random": lambda table: torch.rand(1, device="cuda").item(),
        }
        with muster.open("judged", metrics, key=None) as out:
            out.push(x=torch.ones(3, 1, device="cuda"))
        expected = {name: metric(out.peek().table()) for name, metric in metrics.items()}
        model.weight.data += 1
        self.assertEqual(dict(out.result()), expected)

    def test_a_slow_kernel_ahead_and_an_overwrite_behind_on_each_kind_of_stream(self):
        for stream in torch.cuda.default_stream(), torch.cuda.Stream():
            with torch.cuda.stream(stream), muster.open("slow", key=None) as out:
                tensor = torch.zeros(1000, device="cuda").add_(0).fill_(0)  # loads the kernels
                torch.cuda._sleep(SLOW_KERNEL_CYCLES)
                out.push(x=tensor.add_(7))
                out.push(x=tensor, words=["through Python"] * 1000)
                self.assertFalse(stream.query())
                tensor.fill_(-1)
            self.assertEqual(pushed(out).tolist(), [7] * 2000)

    def test_memory_that_the_allocator_recycles_and_unmaps(self):
        with muster.open("recycled", key=None) as out:
            for serial in range(40):
                out.push(x=torch.full((1, 1 << 20), serial, dtype=torch.int32, device="cuda"))
                if serial % 8 == 7:
                    torch.cuda.empty_cache()
        self.assertTrue((pushed(out) == torch.arange(40)[:, None]).all())

    def test_views_that_are_not_contiguous(self):
        cube = torch.randn(8, 9, 10, device="cuda").bfloat16()
        for view in cube[:, 1, 2], cube[:, -1], cube.permute(2, 0, 1), cube[:1].expand(4, 9, 10):
            with muster.open("view", key=None) as out:
                out.push(x=view)
            self.assertTrue(torch.equal(pushed(out), view.cpu()))

    def test_tall_slices_that_end_where_their_memory_does(self):
        # Odd pitches, millions of rows in one copy, and more than one piece of a segment.
        for dtype in torch.uint8, torch.float16, torch.int64:
            whole = torch.randint(100, (3_000_001, 3), device="cuda").to(dtype)
            for view in whole[:, -1], whole[:, 1:]:
                # torch gathers the first, and the second takes a pitched copy.
                for given in view, DLPackOnly(view):
                    with muster.open("tall", key=None) as out:
                        out.push(x=given)
                    self.assertTrue(torch.equal(pushed(out), view.cpu()))

    def test_another_librarys_memory_is_let_go_at_flush_and_at_the_result(self):
        for wait in "flush", "result":
            gc.collect()
            before = torch.cuda.memory_allocated()
            with muster.open("capsule", key=None) as out:
                out.push(x=DLPackOnly(torch.ones(1 << 18, device="cuda")))
            getattr(out, wait)()
            self.assertEqual(torch.cuda.memory_allocated(), before)
            self.assertEqual(pushed(out).sum(), 1 << 18)

    def test_each_kind_of_tensor_pushed_from_c_and_through_python(self):
        numbers = torch.arange(6.0, device="cuda")
        kinds = {
            "bool": numbers > 2,
            "bf16": numbers.bfloat16(),
            "with a gradient": numbers.clone().requires_grad_() * 2,
            "a parameter": torch.nn.Parameter(numbers),
            "lazily negated": torch.complex(numbers, numbers).conj().imag,
            "overlapping rows": torch.arange(8, device="cuda").unfold(0, 3, 1),
            "empty rows": numbers.reshape(6, 1)[:, :0],
            "pinned": numbers.cpu().pin_memory(),
        }
        for kind, tensor in kinds.items():
            for other_columns in {}, {"words": "through Python"}:
                with self.subTest(kind, **other_columns):
                    with muster.open("kinds", key=None) as out:
                        out.push(x=tensor[:0], **other_columns)
                        out.push(x=tensor, repeated=numbers[4], **other_columns)
                    self.assertEqual(pushed(out).tolist(), tensor.tolist())
                    self.assertEqual(out.result().table()["repeated"].tolist(), [4] * 6)

    def test_a_loader_forks_while_a_push_waits_for_its_stream(self):
        loader = torch.utils.data.DataLoader(
            range(8), 2, num_workers=2, pin_memory=True, multiprocessing_context="fork"
        )
        with muster.open("forks", key=None) as out:
            first = torch.tensor([-1], device="cuda")
            torch.cuda._sleep(SLOW_KERNEL_CYCLES)
            out.push(x=first)
            for batch in loader:
                out.push(x=batch.cuda(non_blocking=True))
        self.assertEqual(pushed(out).tolist(), list(range(-1, 8)))

    def test_ids_and_keep_on_the_last_gpu(self):
        ids = torch.tensor([2, 1, 0], device=torch.cuda.device_count() - 1)
        with muster.open("masked", mask="keep") as out:
            out.push(id=ids, keep=ids != 1, x=torch.tensor([20, 10, 0], device=0))
        self.assertEqual(pushed(out).tolist(), [0, 20])

    def test_a_graph_refuses_a_push_and_survives_earlier_ones(self):
        tensor = torch.ones(4, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with muster.open("graph", key=None) as out:
            out.push(x=tensor)
            with torch.cuda.graph(graph):
                tensor.add_(1)
                with self.assertRaisesRegex(muster.Error, "graph is being captured"):
                    out.push(x=tensor)
                out.flush()
            graph.replay()
            out.push(x=tensor)
        self.assertEqual(pushed(out).tolist(), [1] * 4 + [2] * 4)

    def test_many_small_pushes(self):
        tensor = torch.arange(256, device="cuda")
        with muster.open("small", key=None) as out:
            for _ in range(500):
                out.push(x=tensor)
        self.assertTrue(torch.equal(pushed(out), tensor.cpu().repeat(500)))


class SharedGpu(unittest.TestCase):
    """A GPU of which a push, or a metric, has only a part."""

    def test_a_green_contexts_stream(self):
        try:
            green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
            stream = green.Stream()
        except (AttributeError, ImportError, RuntimeError) as error:
            self.skipTest(f"torch cannot make one: {error}")
        with torch.cuda.stream(stream), muster.open("green", key=None) as out:
            tensor = torch.zeros(1000, device="cuda").add_(0).fill_(0)  # loads the kernels
            out.push(x=tensor)
            torch.cuda._sleep(SLOW_KERNEL_CYCLES)
            out.push(x=tensor.add_(7))
            self.assertFalse(stream.query())
            tensor.fill_(-1)
        self.assertEqual(pushed(out).tolist(), [0] * 1000 + [7] * 1000)
        stream.synchronize()

    def test_a_metric_holds_a_tensor_of_a_gpu_that_is_full(self):
        gpu = torch.cuda.device_count() - 1
        if torch.cuda.get_device_properties(gpu).is_integrated:
            self.skipTest("this GPU's memory is the host's")
        weights, filling = torch.ones(3, device=gpu), []
        self.addCleanup(torch.cuda.empty_cache)
        self.addCleanup(filling.clear)
        metrics = {"weight": lambda table: [weights.sum().item(), weights.device.type]}
        with torch.cuda.device(gpu), muster.open("full", metrics, key=None) as out:
            out.push(x=weights)
            for size in 1 << 30, 1 << 25:
                with contextlib.suppress(torch.cuda.OutOfMemoryError):
                    while True:
                        filling.append(torch.empty(size, dtype=torch.uint8, device=gpu))
        self.assertEqual(out.result()["weight"], [3, "cpu"])


class ImmediateReport(unittest.TextTestResult):
    """Prints each failure as its test ends, since a later test may hang before the report."""

    def stopTest(self, test):
        super().stopTest(test)
        for failed, traceback in self.errors + self.failures:
            if getattr(failed, "test_case", failed) is test:  # a subtest names its test
                self.stream.writeln(traceback)


if __name__ == "__main__":
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where a test hung
    unittest.main(testRunner=unittest.TextTestRunner(verbosity=2, resultclass=ImmediateReport))
