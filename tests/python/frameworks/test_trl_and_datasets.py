"""The Trainer mixin with TRL's trainers and with the streams of Hugging Face's `datasets`."""

import os

import datasets
import pytest
import tokenizers
import torch
import transformers
import trl
from datasets.distributed import split_dataset_by_node
from trl import DPOTrainer, KTOTrainer, RewardTrainer, SFTTrainer

import muster
from muster.huggingface import Trainer, TrainerMixin

WORDS = ["<pad>", "<eos>", *"abcdefghijklmn"]
TIMINGS = ("_runtime", "_per_second", "_time")


def text(seed, length):
    return "".join(" " + WORDS[2 + (seed * 5 + n * n) % 14] for n in range(length))


PAIRS = [
    {"prompt": text(n, 2), "chosen": text(n + 1, 1 + n % 4), "rejected": text(n + 2, 1 + n % 3)}
    for n in range(11)
]


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>"
    )


def llama(seed=0, kind=transformers.LlamaForCausalLM):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_labels": 1}
    config = transformers.LlamaConfig(
        vocab_size=16, num_hidden_layers=1, initializer_range=0.5, use_cache=False, **sizes
    )
    torch.manual_seed(seed)
    return kind(config)


def settings(kind, **arguments):
    defaults = {"per_device_eval_batch_size": 2, "report_to": "none", "disable_tqdm": True}
    backend = "gloo" if "WORLD_SIZE" in os.environ else None
    return kind("run", use_cpu=True, bf16=False, ddp_backend=backend, **defaults | arguments)


def untimed(metrics):
    return {key: value for key, value in metrics.items() if not key.endswith(TIMINGS)}


def trl_metrics(*mixins):
    """What each of TRL's trainers returns for 11 samples and for 4, and DPO's after training."""

    def make(kind, config, rows, model, **parts):
        data = datasets.Dataset.from_list(rows)
        parts |= {"train_dataset": data, "eval_dataset": data, "processing_class": tokenizer()}
        arguments = settings(config, max_steps=1, learning_rate=0, save_strategy="no")
        return type(kind.__name__, (*mixins, kind), {})(model, args=arguments, **parts)

    completions = [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in PAIRS]
    rated = [row | {"label": n % 3 == 0} for n, row in enumerate(completions)]
    scorer = llama(kind=transformers.LlamaForSequenceClassification)
    trainers = {
        "dpo": make(DPOTrainer, trl.DPOConfig, PAIRS, llama(), ref_model=llama(1)),
        "kto": make(KTOTrainer, trl.KTOConfig, rated, llama(), ref_model=llama(1)),
        "reward": make(RewardTrainer, trl.RewardConfig, PAIRS, scorer),
        "sft": make(SFTTrainer, trl.SFTConfig, completions, llama()),
    }
    found = {}
    for name, trainer in trainers.items():
        found[name] = untimed(trainer.evaluate())
        found[f"{name}, few"] = untimed(trainer.evaluate(trainer.eval_dataset.select(range(4))))
    trainers["dpo"].train()
    found["trained"] = untimed(trainers["dpo"].evaluate())
    del found["trained"]["eval_num_tokens"], found["trained"]["epoch"]  # which tell of training
    return found


def test_trls_trainers_return_what_they_do_in_one_process(on_ranks):
    (expected,) = on_ranks(1, trl_metrics)
    assert expected["dpo"]["eval_rewards/margins"] != 0
    assert {"eval_loss", "eval_mean_token_accuracy"} <= expected["sft"].keys()
    for count in (2, 3):
        for got in on_ranks(count, lambda: trl_metrics(TrainerMixin)):
            for case in expected:
                assert got[case] == pytest.approx(expected[case], rel=1e-6), (count, case)


def test_streams_of_any_count_of_files_give_the_loss_and_order_of_one_process(on_ranks):
    rows = datasets.Dataset.from_list(
        [dict(tokenizer()(pair["prompt"] + pair["chosen"])) for pair in PAIRS]
    )

    def predict(kind, data, dispatches=None, **arguments):
        config = {"dispatch_batches": dispatches}
        collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
        arguments = settings(transformers.TrainingArguments, accelerator_config=config, **arguments)
        trainer = kind(llama(), arguments, data_collator=collator)
        _, labels, metrics = trainer.predict(data)
        assert trainer.evaluate(data)["eval_loss"] == metrics["test_loss"]
        return labels.tolist(), metrics["test_loss"]

    def by_length(kind):
        return predict(kind, rows, train_sampling_strategy="group_by_length")

    def predict_streams():
        place = torch.distributed.get_rank(), torch.distributed.get_world_size()
        streams = [rows.to_iterable_dataset(files) for files in (1, 3, 4)]
        whole = [predict(Trainer, data, way) for data in streams for way in (True, False)]
        parts = [split_dataset_by_node(data, *place) for data in streams]
        parts.append(streams[1].shard(place[1], place[0]).map(dict))
        options = {"per_device_eval_batch_size": 1}  # since each rank makes its own batches
        split = [predict(Trainer, data, way, **options) for data in parts for way in (True, False)]
        for count in (3, 9, 10):  # Trainer would share each rank's part out again
            part = split_dataset_by_node(rows.select(range(count)), *place)
            with pytest.raises(muster.Error, match="shard the dataset once"):
                predict(Trainer, part)
        return whole, split, by_length(Trainer)

    plain = transformers.Trainer
    ((expected, (labels, loss), grouped),) = on_ranks(
        1,
        lambda: (
            predict(plain, rows),
            predict(plain, rows, per_device_eval_batch_size=1),
            by_length(plain),
        ),
    )
    assert grouped[0] != expected[0]
    for whole, split, found_grouped in on_ranks(3, predict_streams):
        assert whole == [expected] * 6
        assert found_grouped == grouped
        for found_labels, found_loss in split:
            assert (sorted(found_labels), found_loss) == (sorted(labels), pytest.approx(loss))


def test_a_stream_is_a_ranks_own_part_only_if_its_code_uses_the_rank(on_ranks):
    class Data:
        def __init__(self):
            self.rank, self.ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()

        @property
        def own_share(self):
            return slice(self.rank, None, self.ranks)

        def whole(self):
            yield from ({"input_ids": [2, n], "labels": [2, n]} for n in range(2, 9))

        def part(self):
            yield from list(self.whole())[self.own_share]

        def add_noise(self, row):
            return {"input_ids": [2 + os.getpid() % 14, row["input_ids"][1]]}

    def run():
        data, generated = Data(), datasets.IterableDataset.from_generator
        rank, ranks, rows = data.rank, data.ranks, list(data.whole())
        streams = (
            generated(lambda: (yield from rows[rank::ranks])),
            generated(data.part),
            generated(data.whole).map(data.add_noise),
        )
        trainer = Trainer(llama(), settings(transformers.TrainingArguments))
        return [sorted(trainer.predict(stream).label_ids[:, 1].tolist()) for stream in streams]

    assert on_ranks(2, run) == [[list(range(2, 9))] * 3] * 2
