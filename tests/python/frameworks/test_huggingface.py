import functools
import multiprocessing
import os

import numpy as np
import pytest
import torch
import transformers
from torch.distributed import fsdp
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info
from transformers import BertForTokenClassification, Seq2SeqTrainer, T5ForConditionalGeneration
from transformers.trainer_pt_utils import IterableDatasetShard

import muster
from muster.huggingface import Trainer, TrainerMixin

TOKENS = torch.randint(2, 20, (23, 9), generator=torch.Generator().manual_seed(0))
SEQUENCES = [row[: 2 + index % 7] for index, row in enumerate(TOKENS)]
DATA = [{"input_ids": tokens, "labels": tokens % 3} for tokens in SEQUENCES]
EVEN_DATA = [{"input_ids": tokens, "labels": tokens % 3} for tokens in TOKENS]
TIMINGS = ("_runtime", "_per_second", "_time")


class Seq2Seq(TrainerMixin, Seq2SeqTrainer):
    pass


class Stream(IterableDataset):
    """Shares its rows among a loader's workers."""

    def __init__(self, rows=DATA):
        self.rows = rows

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.rows[worker.id :: worker.num_workers] if worker else self.rows)


class SizedStream(Stream):
    def __len__(self):
        return len(self.rows)


def collate(rows):
    tokens = pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    labels = pad_sequence([row["labels"] for row in rows], batch_first=True, padding_value=-100)
    return {"input_ids": tokens, "attention_mask": tokens > 0, "labels": labels}


def tagger(**options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=20, num_hidden_layers=1, num_labels=3, **sizes, **options
    )
    return BertForTokenClassification(config)


def translator():
    sizes = {"d_model": 8, "d_ff": 8, "d_kv": 8, "num_heads": 1, "num_layers": 1}
    config = transformers.T5Config(vocab_size=20, decoder_start_token_id=0, **sizes)
    return T5ForConditionalGeneration(config)


def language_model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=20, num_hidden_layers=1, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


class Heads(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, input_ids, attention_mask, labels):
        x = input_ids.float()
        return x.mean(), x, {"z.": x + 1, 0: [x + 2, ()]}, x.sum()


class Overflowing(Heads):
    def forward(self, input_ids, attention_mask, labels):
        return input_ids.float().mean() / (len(labels) == 4), input_ids


def checksum(prediction):
    leaves = torch.utils._pytree.tree_leaves(list(prediction))
    return {f"part_{index}": leaf.sum() for index, leaf in enumerate(leaves)}


def make_trainer(kind, model=tagger, given=None, **arguments):
    defaults = {
        "output_dir": "run",
        "per_device_eval_batch_size": 4,
        "use_cpu": True,
        "ddp_backend": "gloo" if "WORLD_SIZE" in os.environ else None,
        "report_to": "none",
        "disable_tqdm": True,
    }
    settings = transformers.Seq2SeqTrainingArguments(**defaults | arguments)
    parts = {"eval_dataset": DATA, "data_collator": collate, "compute_metrics": checksum}
    torch.manual_seed(0)
    return kind(model(), settings, **parts | (given or {}))


def untimed(metrics):
    return {key: value for key, value in metrics.items() if not key.endswith(TIMINGS)}


def plain(value):
    """In a form that == compares exactly, types included."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def outcome(trainer, wrap=list, few=3):
    predictions, labels, metrics = trainer.predict(wrap(DATA))
    evaluated = trainer.evaluate({"all": wrap(DATA), "few": wrap(DATA[:few])})
    return plain(predictions), plain(labels), untimed(metrics), untimed(evaluated), set(evaluated)


def by_batch():
    seen = []

    def compute_metrics(prediction, compute_result):
        seen.append(
            prediction.predictions.sum().item() + prediction.inputs["input_ids"].sum().item()
        )
        if compute_result:
            metrics = {"weighted": sum(n * value for n, value in enumerate(seen, 1))}
            seen.clear()
            return metrics
        return None

    return compute_metrics


def outcomes(kind):
    make = functools.partial(make_trainer, kind)
    argmax = {"preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)}
    scoring_by_batch = {"batch_eval_metrics": True, "include_for_metrics": ["inputs"]}
    clashing_names = {"test_a": 1, "a": 2, "loss": 3, "eval_all_loss": 4, "eval_few_b": 5}
    return {
        "plain": outcome(make()),
        "nested": outcome(make(functools.partial(tagger, output_hidden_states=True))),
        "extras": outcome(make(given=argmax, include_for_metrics=["inputs", "loss"])),
        "no metrics": outcome(make(given={"compute_metrics": None})),
        "unjoined": outcome(make(eval_do_concat_batches=False)),
        "by batch": outcome(make(given={"compute_metrics": by_batch()}, **scoring_by_batch)),
        "one sample": outcome(make(), few=1),
        "uneven": outcome(make(accelerator_config={"even_batches": False})),
        # With persistent workers, Trainer itself would evaluate its first dataset again.
        "workers": outcome(
            make(dataloader_num_workers=1, dataloader_persistent_workers=kind is Trainer)
        ),
        "own loss": outcome(make(given={"compute_metrics": lambda _: clashing_names})),
        "some losses infinite": outcome(make(Overflowing)),
        "scalar and dict": outcome(make(Heads)),
        "scalar and dict, unjoined": outcome(make(Heads, eval_do_concat_batches=False)),
        "loss by token": outcome(make(language_model)),
    }


def assert_as_in_one_process(on_ranks, find_outcomes):
    """Compares the named outcomes of 1, 2 and 3 ranks with those of one plain Trainer."""
    (expected,) = on_ranks(1, lambda: find_outcomes(transformers.Trainer))
    for count in (1, 2, 3):
        for got in on_ranks(count, lambda: find_outcomes(Trainer)):
            for case in expected:
                assert got[case] == expected[case], (count, case)
    return expected


def test_1_2_and_3_ranks_return_what_trainer_does_in_one_process(on_ranks):
    expected = assert_as_in_one_process(on_ranks, outcomes)
    assert {"eval_all_loss", "eval_few_part_0"} <= expected["plain"][3].keys()


def test_persistent_workers_are_reused_and_no_more_than_trainers(on_ranks):
    def run(kind):
        trainer = make_trainer(kind, dataloader_num_workers=1, dataloader_persistent_workers=True)
        workers = []
        for data in (DATA, DATA, DATA[:5]):
            trainer.evaluate(data)
            workers.append({child.pid for child in multiprocessing.active_children()})
        return workers[0] == workers[1], len(workers[2])

    assert on_ranks(1, lambda: run(Trainer)) == on_ranks(1, lambda: run(transformers.Trainer))


def test_seq2seq_trainer_with_and_without_generating(on_ranks):
    def find(kind):
        make = functools.partial(make_trainer, kind, translator, generation_max_length=6)
        return [
            outcome(make(predict_with_generate=True, include_for_metrics=["inputs", "loss"])),
            outcome(make(given={"compute_metrics": None})),
        ]

    assert on_ranks(3, lambda: find(Seq2Seq)) == on_ranks(1, lambda: find(Seq2SeqTrainer)) * 3


def test_an_output_that_is_none_keeps_its_place(on_ranks):
    class Optional(Heads):
        always = True

        def forward(self, input_ids, attention_mask, labels):
            unused = None if self.always or len(labels) == 4 else input_ids
            return input_ids.float().mean(), None, input_ids, {"off": unused, "on": labels}, None

    def predict():
        trainer = make_trainer(Trainer, Optional, {"compute_metrics": None})
        predictions = trainer.predict(EVEN_DATA).predictions
        trainer.model.always = False
        with pytest.raises(muster.Invalid, match="eval_do_concat_batches=False"):
            trainer.predict(EVEN_DATA)
        return plain(predictions)

    expected = None, TOKENS.numpy(), {"off": None, "on": TOKENS.numpy() % 3}, None
    assert on_ranks(2, predict) == [plain(expected)] * 2


def test_a_streams_batches_and_loss_are_those_of_one_process(on_ranks):
    def streams(kind):
        def make(dispatches, **arguments):
            config = {"dispatch_batches": dispatches}
            return make_trainer(kind, accelerator_config=config, **arguments)

        # Trainer itself would weigh a short batch as a full one, if it is not the last, as with two
        # workers for 3 samples, or if its stream has no length.
        unsized = SizedStream if kind is transformers.Trainer else Stream
        return {
            "dispatched": outcome(make(True), Stream),
            "dispatched, sized": outcome(make(True), SizedStream, few=1),
            "dispatched list": outcome(make(True)),
            "dispatched, workers": outcome(make(True, dataloader_num_workers=2), Stream, 1),
            "shared": outcome(make(False), unsized),
            "shared, sized": outcome(make(False), SizedStream, few=1),
            "shared, workers": outcome(make(False, dataloader_num_workers=2), SizedStream, 1),
        }

    assert_as_in_one_process(on_ranks, streams)


class KnowsItsRank(Stream):
    def __init__(self, rank, ranks):
        super().__init__(EVEN_DATA)
        self.rank, self.ranks = rank, ranks

    def __iter__(self):
        return iter(self.rows[self.rank :: self.ranks])


class AsksItsRank(Stream):
    def __iter__(self):
        return iter(self.rows[torch.distributed.get_rank() :: torch.distributed.get_world_size()])


class Generated(IterableDataset):
    def __init__(self, generate):
        self.generate = generate

    def __iter__(self):
        return iter(self.generate())


class HoldsItsMethods(Stream):
    def __init__(self):
        super().__init__(EVEN_DATA)
        vars(self).update({f"stage_{n}": self.__iter__ for n in range(12)})


def every_nth(first, step):
    yield from EVEN_DATA[first::step]


def test_a_stream_that_is_a_ranks_own_part_is_read_by_that_rank(on_ranks):
    def predict(trainer, data):
        _, labels, metrics = trainer.predict(data)
        return sorted(labels.tolist()), metrics["test_loss"]

    def run():
        rank = torch.distributed.get_rank()
        parts = [Stream(EVEN_DATA[rank::3]), KnowsItsRank(rank, 3), AsksItsRank(EVEN_DATA)]
        ranks, own = 3, EVEN_DATA[rank::3]
        hidden = lambda: EVEN_DATA[rank::ranks], lambda: own, functools.partial(every_nth, rank, 3)
        parts += map(Generated, hidden)
        wholes = [Stream(EVEN_DATA), KnowsItsRank(0, 1), Generated(lambda: every_nth(0, 1))]
        wholes.append(HoldsItsMethods())
        return [
            predict(make_trainer(Trainer, accelerator_config={"dispatch_batches": way}), stream)
            for way in (True, False)
            for stream in parts + wholes
        ]

    ((labels, loss),) = on_ranks(1, lambda: predict(make_trainer(transformers.Trainer), EVEN_DATA))
    assert on_ranks(3, run) == [[(labels, pytest.approx(loss))] * 20] * 3


class Encoded(torch.utils.data.Dataset):
    def __init__(self, tokens):
        self.encodings, self.cache = {"input_ids": tokens.tolist()}, [None] * len(tokens)

    def __len__(self):
        return len(self.cache)

    def __getitem__(self, index):
        tokens = self.cache[index] = torch.tensor(self.encodings["input_ids"][index])
        return {"input_ids": tokens, "labels": tokens % 3}


def test_ranks_that_store_different_samples_are_refused_but_not_for_their_caches(on_ranks):
    def run():
        trainer, rank = make_trainer(Trainer), torch.distributed.get_rank()
        for own in (DATA[rank:22:2], Encoded(TOKENS[rank:22:2])):
            with pytest.raises(muster.Error, match="other samples on each rank"):
                trainer.evaluate(own)
        whole = Encoded(TOKENS)
        return [len(trainer.predict(whole).label_ids) for _ in range(2)]

    assert on_ranks(2, run) == [[23, 23]] * 2


def test_split_batches_are_those_of_one_process_with_a_devices_share(on_ranks):
    def same_width(rows):
        return [{"input_ids": tokens, "labels": tokens % 3} for tokens in TOKENS[: len(rows)]]

    def split(kind, ranks):
        def make(dispatches):
            config = {"dispatch_batches": dispatches, "split_batches": True}
            return make_trainer(
                kind, per_device_eval_batch_size=2 * ranks, accelerator_config=config
            )

        return (
            outcome(make(False)),
            outcome(make(False), SizedStream),
            outcome(make(True), lambda rows: Stream(same_width(rows))),
        )

    expected = on_ranks(1, lambda: split(transformers.Trainer, 1))
    assert on_ranks(3, lambda: split(Trainer, 3)) == expected * 3


def with_loader(kind, make_loader):
    """A trainer whose loaders are `make_loader(dataset, accelerator)`."""

    class OwnLoader(kind):
        def get_eval_dataloader(self, dataset):
            return make_loader(dataset, self.accelerator)

        get_test_dataloader = get_eval_dataloader

    return make_trainer(OwnLoader)


class Wrapper:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


def loader_of(data, **options):
    return DataLoader(data, 4, collate_fn=collate, **options)


def test_a_subclasss_own_loader_gives_each_sample_once(on_ranks):
    def distributed(data, accelerator, **options):
        place = accelerator.num_processes, accelerator.process_index
        return loader_of(data, sampler=DistributedSampler(data, *place, **options))

    def in_blocks(data, accelerator):
        size = -(-len(data) // accelerator.num_processes)
        first = accelerator.process_index * size
        return loader_of(data, sampler=[n % len(data) for n in range(first, first + size)])

    def own_batches(data, accelerator):
        batches = list(loader_of(data))
        return batches[accelerator.process_index :: accelerator.num_processes]

    def own_stream(data, accelerator):
        place = {"num_processes": accelerator.num_processes}
        place["process_index"] = accelerator.process_index
        return loader_of(IterableDatasetShard(Stream(data), 4, **place))

    in_order = functools.partial(distributed, shuffle=False)
    loaders = {
        "distributed": in_order,
        "dropping": functools.partial(in_order, drop_last=True),
        "shared twice": lambda data, accelerator: accelerator.prepare(in_order(data, accelerator)),
        "in blocks": in_blocks,
        "read whole": lambda data, _: loader_of(data),
        "stream read whole": lambda data, _: loader_of(Stream(data)),
        "own batches": own_batches,
        "own stream": own_stream,
        "wrapped": lambda data, accelerator: Wrapper(accelerator.prepare(loader_of(data))),
    }

    def shuffled():
        order = DistributedSampler(DATA, 1, 0)
        return outcome(make_trainer(transformers.Trainer), lambda _: [DATA[n] for n in order])[:3]

    def own_loaders():
        found = {name: outcome(with_loader(Trainer, make)) for name, make in loaders.items()}
        return found, outcome(with_loader(Trainer, distributed))[:3]

    (expected,) = on_ranks(1, lambda: (outcome(make_trainer(transformers.Trainer)), shuffled()))
    for count in (1, 2, 3):
        for found, found_shuffled in on_ranks(count, own_loaders):
            assert found_shuffled == expected[1], count
            for case in loaders:
                assert found[case] == expected[0], (count, case)


def test_drop_last_leaves_no_sample_out_and_still_holds_for_training(on_ranks):
    def dropping(dispatches):
        config = {"dispatch_batches": dispatches}
        return make_trainer(Trainer, dataloader_drop_last=True, accelerator_config=config)

    def wrapped(data, accelerator):
        return Wrapper(accelerator.prepare(loader_of(data, drop_last=True)))

    def run():
        trainer = dropping(False)
        found = [outcome(trainer), outcome(with_loader(Trainer, wrapped))]
        found += [outcome(dropping(dispatches), Stream) for dispatches in (False, True)]
        trainer.train_dataset = DATA
        assert {len(batch["labels"]) for batch in trainer.get_train_dataloader()} == {8}
        return found

    (expected,) = on_ranks(1, lambda: outcome(make_trainer(transformers.Trainer)))
    for count in (1, 2):
        assert on_ranks(count, run) == [[expected] * 4] * count


def test_the_padding_inside_a_wrapped_loader_is_taken_out_of_its_batches(on_ranks):
    rows = [{"input_ids": tokens, "labels": tokens % 3} for tokens in TOKENS]

    def distributed(data, accelerator):
        place = accelerator.num_processes, accelerator.process_index
        return Wrapper(loader_of(data, sampler=DistributedSampler(data, *place)))

    def shared_stream(data, accelerator):
        place = {"num_processes": 3, "process_index": accelerator.process_index}
        return Wrapper(loader_of(IterableDatasetShard(Stream(data), 4, **place)))

    def predict(trainer, data):
        _, labels, metrics = trainer.predict(data)
        return sorted(labels.tolist()), metrics["test_loss"]

    def predict_all(trainers):
        return [predict(t, data) for t in trainers for data in (rows, rows[:13], rows[:1] * 7)]

    (expected,) = on_ranks(1, lambda: predict_all([make_trainer(transformers.Trainer)] * 2))
    loaders = distributed, shared_stream
    for got in on_ranks(3, lambda: predict_all([with_loader(Trainer, make) for make in loaders])):
        assert got == [(labels, pytest.approx(loss)) for labels, loss in expected]


def test_a_subclasss_own_sampler_and_grouping_by_length(on_ranks):
    def sampled(kind):
        class Backwards(kind):
            def _get_eval_sampler(self, dataset):
                return [0, *reversed(range(len(dataset)))]  # a repeat that is meant

        class ByLength(kind):
            def _get_eval_sampler(self, dataset):
                generator = torch.Generator().manual_seed(1)
                return transformers.trainer_pt_utils.LengthGroupedSampler(
                    4, dataset, generator=generator
                )

        return {
            "backwards": outcome(make_trainer(Backwards), lambda rows: rows[:20], few=4)[:2],
            "by length": outcome(make_trainer(ByLength)),
        }

    assert_as_in_one_process(on_ranks, sampled)


def test_loaders_whose_samples_cannot_be_counted_once_are_refused(on_ranks):
    def refusals():
        rank = torch.distributed.get_rank()

        def unseeded(data, accelerator):
            order = torch.randperm(len(data), generator=torch.Generator().manual_seed(rank))
            return accelerator.prepare(loader_of(data, sampler=order.tolist()))

        def hidden(data, accelerator):
            return Wrapper(accelerator.prepare(loader_of(Stream(data[:1] * 23))))

        def own_part(data, accelerator):  # so small that one rank has no batch
            return accelerator.prepare(loader_of(torch.utils.data.Subset(data, [rank])))

        def twice(data, accelerator):
            sampler = DistributedSampler(data, 2, rank)
            return Wrapper(accelerator.prepare(loader_of(data, sampler=sampler)))

        def dropping(data, accelerator):
            return Wrapper(loader_of(data, sampler=DistributedSampler(data, drop_last=True)))

        for make_loader, cause in (
            (dropping, "drop_last left out 1 sample"),
            (own_part, "other samples on each rank"),
            (twice, "4 shards for 2 ranks"),
            (unseeded, "or another order"),
            (lambda data, _: [collate(data[:4]), collate(data[rank:][:4])], "same first batch"),
            (hidden, "a Wrapper hides which samples are repeated"),
        ):
            with pytest.raises(muster.Error, match=cause):
                with_loader(Trainer, make_loader).predict(DATA)

    on_ranks(2, refusals)


def test_no_batches_give_no_loss_and_the_loader_is_left_as_it_was(on_ranks):
    def evaluate():
        trainer = make_trainer(Trainer)
        assert "eval_loss" not in trainer.evaluate(Stream([]))
        trainer.evaluate(DATA[:9])
        return [len(batch["labels"]) for batch in trainer.callback_handler.eval_dataloader]

    assert on_ranks(2, evaluate) == [[4, 4]] * 2


def test_the_best_model_is_loaded_at_the_end_and_metrics_run_once(on_ranks):
    def train():
        scores, calls = [0.5, 0.7, 0.6, 0], []

        def compute_metrics(prediction):
            calls.append(trainer.state.global_step)  # this could not be pickled
            return {"score": scores[len(calls) - 1], **checksum(prediction)}

        trainer = make_trainer(
            Trainer,
            given={"compute_metrics": compute_metrics, "train_dataset": DATA},
            eval_strategy="epoch",
            save_strategy="epoch",
            load_best_model_at_end=True,
            metric_for_best_model="score",
            learning_rate=0.01,
        )
        trainer.train()
        sums = [log["eval_part_0"] for log in trainer.state.log_history if "eval_part_0" in log]
        assert len(set(sums)) == 3
        assert trainer.evaluate()["eval_part_0"] == sums[1]
        return trainer.state.best_metric, trainer.state.best_model_checkpoint, calls

    best = 0.7, "run/checkpoint-4"
    assert on_ranks(2, train) == [(*best, [2, 4, 6, 6]), (*best, [])]


def test_it_makes_no_collective_where_trainer_makes_dozens(on_ranks, collectives):
    def count(kind):
        trainer = make_trainer(kind, language_model, include_for_metrics=["inputs"])
        return collectives(trainer.evaluate), collectives(lambda: trainer.predict(DATA))

    for theirs, ours in on_ranks(2, lambda: (count(transformers.Trainer), count(Trainer))):
        assert min(theirs) >= 21
        assert ours == (0, 0)


def test_every_rank_steps_equally_often_as_a_sharded_model_needs(on_ranks):
    def count_steps():
        trainer, steps = make_trainer(Trainer), []
        trainer.model.register_forward_hook(lambda *_: steps.append(torch.distributed.barrier()))
        return len(trainer.predict(DATA[:13]).label_ids), len(steps)

    assert on_ranks(3, count_steps) == [(13, 2)] * 3


def test_a_model_that_fsdp_shards_under_a_step_that_gathers(on_ranks):
    def sharded():
        sizes = []

        class Gathering(Trainer):
            def compute_loss(self, model, inputs, *more, **named):
                sizes.append(len(self.accelerator.gather_for_metrics(inputs["labels"][:, 0])))
                return super().compute_loss(model, inputs, *more, **named)

        trainer = make_trainer(Gathering, language_model)
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (3,))
        for module in (trainer.model.model.layers[0], trainer.model):
            fsdp.fully_shard(module, mesh=mesh)
        return outcome(trainer), sizes

    (expected,) = on_ranks(1, lambda: outcome(make_trainer(transformers.Trainer, language_model)))
    assert on_ranks(3, sharded) == [(expected, [12, 8, 3, 12, 8, 3, 3])] * 3


def test_a_failure_in_compute_metrics_reaches_every_rank(on_ranks):
    def evaluate():
        trainer = make_trainer(Trainer, given={"compute_metrics": lambda _: 1 / 0})
        with pytest.raises((ZeroDivisionError, muster.MetricError), match="by zero") as caught:
            trainer.evaluate()
        return caught.type

    assert on_ranks(2, evaluate) == [ZeroDivisionError, muster.MetricError]


def test_the_mixin_in_the_wrong_place_is_refused():
    with pytest.raises(TypeError, match="put TrainerMixin before Trainer"):
        type("Backwards", (transformers.Trainer, TrainerMixin), {})


def test_no_pass_is_held_after_its_evaluation(on_ranks, count_new_holders):
    def run():  # in a fork, since Accelerate keeps its state for the life of a process
        trainer = make_trainer(Trainer)
        for _ in range(3):
            trainer.evaluate()
        return count_new_holders()

    assert on_ranks(1, run) == [0]
