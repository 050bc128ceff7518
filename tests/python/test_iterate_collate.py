"""Each row gets its own sample's id, whatever order the collate function puts a batch in."""

import random

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, IterableDataset, default_collate

import muster

TEXTS = ["a", "bbb", "cc", "dddd", "eeeee", "f", "gg", "hhhhhh", "iii"]


def tokenize(texts):
    return [torch.tensor([ord(letter) for letter in text]) for text in texts]


def decode(tokens):
    return ["".join(chr(code) for code in row if code) for row in tokens.tolist()]


def longest_first(texts):
    return sorted(texts, key=len, reverse=True)


def padded(texts):
    return pad_sequence(tokenize(texts), batch_first=True)


def sort_in_place(texts):
    texts.sort(key=len, reverse=True)
    return padded(texts)


def sort_with_way_back(texts):
    order = torch.tensor([len(text) for text in texts]).argsort(descending=True)
    return padded(texts)[order], order.argsort()


# By name: the collate function, and what reads the texts back from its batch.
COLLATES = {
    "sorts": (longest_first, list),
    "sorts and tokenizes": (lambda texts: padded(longest_first(texts)), decode),
    "sorts in place": (sort_in_place, decode),
    "shuffles": (lambda texts: padded(random.sample(texts, len(texts))), decode),
    "time first": (
        lambda texts: pad_sequence(tokenize(longest_first(texts))),
        lambda x: decode(x.T),
    ),
    "packs": (
        lambda texts: pack_sequence(tokenize(longest_first(texts))),
        lambda packed: decode(pad_packed_sequence(packed, batch_first=True)[0]),
    ),
    "keeps the order": (padded, decode),
    "sorts beside noise": (
        lambda texts: {"noise": torch.rand(len(texts), 3), "tokens": padded(longest_first(texts))},
        lambda batch: decode(batch["tokens"]),
    ),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", COLLATES)
def test_rows_are_under_their_own_samples_ids(name, workers):
    collate, texts_in = COLLATES[name]
    with muster.open("test") as out:
        for batch in out.iterate(DataLoader(TEXTS, 4, collate_fn=collate, num_workers=workers)):
            assert [TEXTS[index] for index in out.ids] == texts_in(batch)
            out.push(text=texts_in(batch))
    assert out.result().table()["text"] == TEXTS


def test_records_with_equal_labels_are_told_apart():
    records = [{"label": index % 2, "text": text} for index, text in enumerate(TEXTS)]

    def collate(samples):
        return default_collate(sorted(samples, key=lambda sample: -sample["label"]))

    with muster.open("test") as out:
        for batch in out.iterate(DataLoader(records, 4, collate_fn=collate)):
            out.push(batch)
    assert out.result().table()["text"] == TEXTS


def test_finding_the_order_changes_no_batch_and_no_random_number():
    loader = DataLoader(TEXTS, 4, collate_fn=COLLATES["sorts beside noise"][0])

    def noise_of(batches):
        torch.manual_seed(0)
        return torch.cat([*(batch["noise"] for batch in batches), torch.rand(1, 3)])

    with muster.open("test") as out:
        assert torch.equal(noise_of(out.iterate(loader)), noise_of(loader))


def test_a_sort_that_the_loop_may_undo_is_refused_and_the_loop_can_bring_ids():
    with muster.open("test") as out:
        for tokens, way_back in out.iterate(
            DataLoader(TEXTS[:8], 4, collate_fn=sort_with_way_back)
        ):
            with pytest.raises(muster.Invalid, match=r"may put them back.*out\.ids"):
                out.push(text=decode(tokens))
            out.push(id=out.ids, text=decode(tokens[way_back]))
    assert out.result().table()["text"] == TEXTS[:8]


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_sort_that_no_value_shows_is_refused(noise):
    def collate(texts):
        lengths = torch.tensor([float(len(text)) for text in longest_first(texts)])
        return lengths / lengths.sum() + noise * torch.rand(len(texts))

    with pytest.raises(muster.Invalid, match="reorders the samples"), muster.open("test") as out:
        for batch in out.iterate(DataLoader(TEXTS, 4, collate_fn=collate)):
            out.push(share=batch)


@pytest.mark.parametrize("scale", [0, 1])
def test_noise_in_every_value_is_not_taken_for_a_sort(scale):
    def collate(numbers):
        return scale * torch.tensor(numbers) + torch.rand(len(numbers)) / 2

    with muster.open("test") as out:
        for batch in out.iterate(DataLoader([5, 3, 8, 1, 9, 2], 4, collate_fn=collate)):
            out.push(x=batch.long())
    assert out.result().table()["x"].tolist() == [scale * n for n in (5, 3, 8, 1, 9, 2)]


@pytest.mark.parametrize("sampler", [None, range(8)])
def test_samples_that_it_leaves_out_are_missed_and_shift_no_id(sampler):
    def run(**options):
        def collate(texts):
            return padded([text for text in texts if len(text) != 2])

        loader = DataLoader(TEXTS[:8], 4, sampler=sampler, collate_fn=collate)
        with muster.open("test") as out:
            for batch in out.iterate(loader, **options):
                out.push(text=decode(batch))
        return out.result().table().to_pylist()

    with pytest.raises(muster.Incomplete, match=r"missing ids 2, 6|left samples out"):
        run()
    assert run(expect=False) == [{"id": i, "text": TEXTS[i]} for i in [0, 1, 3, 4, 5, 7]]


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


@pytest.mark.parametrize("key", [(), "text", None])
@pytest.mark.parametrize("kind", [list, Stream])
def test_unreadable_samples_that_it_leaves_out_are_missed_under_any_key(kind, key):
    def collate(samples):
        return default_collate([sample for sample in samples if sample is not None])

    samples = [None if index in (0, 6) else {"text": text} for index, text in enumerate(TEXTS)]
    with muster.open("test", key=key) as out:
        for batch in out.iterate(DataLoader(kind(samples), 4, collate_fn=collate)):
            out.push(batch)
    with pytest.raises(muster.Incomplete, match=r"not the 9|left samples out"):
        out.result()
    assert sorted(out.result(partial=True).table()["text"]) == TEXTS[1:6] + TEXTS[7:]


@pytest.mark.parametrize("key", [(), ("id", "draw"), None])
@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("join", [list, torch.LongTensor])
def test_a_whole_batch_that_it_leaves_out_is_missed(join, batch_size, key):
    def collate(samples):
        return join([sample for sample in samples if sample not in (2, 3)])

    loader = DataLoader(range(6), batch_size, sampler=range(6), collate_fn=collate)
    with muster.open("test", key=key) as out:
        for batch in out.iterate(loader):
            out.push(x=batch, draw=0)
    with pytest.raises(muster.Incomplete, match="left samples out"):
        out.result()
