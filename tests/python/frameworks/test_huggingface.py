import functools
import os

import numpy as np
import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import IterableDataset
from transformers import BertForTokenClassification, Seq2SeqTrainer, T5ForConditionalGeneration

import muster
from muster.huggingface import Trainer, TrainerMixin

TOKENS = torch.randint(2, 20, (23, 9), generator=torch.Generator().manual_seed(0))
SEQUENCES = [row[: 2 + index % 7] for index, row in enumerate(TOKENS)]
DATA = [{"input_ids": tokens, "labels": tokens % 3} for tokens in SEQUENCES]
TIMINGS = ("_runtime", "_per_second", "_time")


class Seq2Seq(TrainerMixin, Seq2SeqTrainer):
    pass


class Stream(IterableDataset):
    def __iter__(self):
        return ({"input_ids": tokens, "labels": tokens % 3} for tokens in TOKENS)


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
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def outcome(trainer, data=DATA):
    predictions, labels, metrics = trainer.predict(data)
    evaluated = trainer.evaluate({"all": data, "few": DATA[:3]})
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
    return {
        "plain": outcome(make()),
        "nested": outcome(make(functools.partial(tagger, output_hidden_states=True))),
        "extras": outcome(make(given=argmax, include_for_metrics=["inputs", "loss"])),
        "no metrics": outcome(make(given={"compute_metrics": None})),
        "unjoined": outcome(make(eval_do_concat_batches=False)),
        "by batch": outcome(make(given={"compute_metrics": by_batch()}, **scoring_by_batch)),
        "drop last": outcome(make(dataloader_drop_last=True)),
        "workers": outcome(make(dataloader_num_workers=1, dataloader_persistent_workers=True)),
        "loss by token": outcome(make(language_model)),
    }


def test_1_2_and_3_ranks_return_what_trainer_does_in_one_process(on_ranks):
    (expected,) = on_ranks(1, lambda: outcomes(transformers.Trainer))
    assert {"eval_all_loss", "eval_few_part_0"} <= expected["plain"][3].keys()
    for count in (1, 2, 3):
        for got in on_ranks(count, lambda: outcomes(Trainer)):
            for case in expected:
                assert got[case] == expected[case], (count, case)


def test_generated_sequences(on_ranks):
    def generate(kind):
        trainer = make_trainer(
            kind, translator, predict_with_generate=True, generation_max_length=6
        )
        predictions, labels, _ = trainer.predict(DATA)
        return plain(predictions), plain(labels), trainer.evaluate()["eval_part_0"]

    assert (
        on_ranks(3, lambda: generate(Seq2Seq)) == on_ranks(1, lambda: generate(Seq2SeqTrainer)) * 3
    )


def test_streams_and_split_batches_give_each_sample_once_and_in_order(on_ranks):
    def predict():
        split = make_trainer(
            Trainer, per_device_eval_batch_size=6, accelerator_config={"split_batches": True}
        )
        return split.predict(list(Stream())).label_ids, make_trainer(Trainer).predict(Stream())[1]

    for labels in on_ranks(3, predict):
        assert [each.tolist() for each in labels] == [(TOKENS % 3).tolist()] * 2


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
        assert min(theirs) >= 24
        assert ours == (0, 0)


def test_every_rank_steps_equally_often_as_a_sharded_model_needs(on_ranks):
    def count_steps():
        trainer, steps = make_trainer(Trainer), []
        trainer.model.register_forward_hook(lambda *_: steps.append(torch.distributed.barrier()))
        return len(trainer.predict(DATA[:13]).label_ids), len(steps)

    assert on_ranks(3, count_steps) == [(13, 2)] * 3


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
