"""A table for each seed, and a way to deal it out. As a script, it is one of three ranks."""

import os
import random

import numpy as np

import muster

SEEDS, RANKS = range(60), 3
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
WORDS = ["", "a", "é", "日本", "a,b", 'say "hi"', "two\nlines", "\\", "\U0001f600", "x" * 300]


def random_maker(chance, depth=0):
    """A function that makes one row's value of a random column."""
    numbers = np.random.default_rng(chance.getrandbits(32))
    dtype, ndim, width = chance.choice(DTYPES), chance.randint(0, 2), chance.randint(1, 3)
    inner = {key: random_maker(chance, depth + 1) for key in ["a", "b.c"] if depth < 2}

    def array(*shape):
        return (numbers.random(shape) * 100).astype("i8" if dtype == "?" else "f8").astype(dtype)

    make = chance.choice(
        [
            lambda: array(*[width] * ndim),
            lambda: array(*(chance.randint(0, 3) for _ in range(ndim))),
            lambda: array(chance.randint(0, 2), width),
            lambda: chance.choice([chance.randint(-9, 9), chance.random()]),
            lambda: chance.choice(WORDS),
            lambda: chance.choices(WORDS, k=chance.randint(0, 2)),
            lambda: chance.randbytes(chance.randint(0, 5)),
            lambda: {key: make_inner() for key, make_inner in inner.items()} or chance.random(),
        ]
    )
    missing = chance.choice([0, 0, 0.3])
    return lambda: None if chance.random() < missing else make()


def random_table(seed):
    """The rows of a seed's table, in order of id."""
    chance = random.Random(seed)
    count = chance.choice([1, 2, 30, 200])
    span = chance.choice([count, 2**62])
    ids = chance.sample(range(-span // 2, span - span // 2), count)
    ids = sorted(map(str, ids) if chance.random() < 0.3 else ids)
    makers = {f"c{index}": random_maker(chance) for index in range(chance.randint(1, 5))}
    return [{"id": id, **{name: make() for name, make in makers.items()}} for id in ids]


def deal(seed, rows):
    """Each rank's batches, and how many rows are there twice."""
    chance = random.Random(-seed)
    copies = chance.choices(rows, k=chance.randint(0, len(rows)))
    pile = chance.sample(rows + copies, len(rows) + len(copies))
    hands = [[] for _ in range(RANKS)]
    while pile:
        size = chance.choice([1, 1, 3, 40])
        chance.choice(hands).append(pile[:size])
        del pile[:size]
    return hands, len(copies)


def plain(value):
    """The value with NumPy's arrays and scalars turned into Python's."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


if __name__ == "__main__":
    rank = int(os.environ["MUSTER_RANK"])
    for seed in SEEDS:
        rows = random_table(seed)
        hands, copies = deal(seed, rows)
        with muster.open("table", expected_rows=len(rows), on_conflict="error") as out:
            for batch in hands[rank]:
                if len(batch) == 1:
                    out.push_row(batch[0])
                else:
                    out.push({name: [row[name] for row in batch] for name in batch[0]})
        if rank == seed % RANKS:
            result = out.result()
            assert result.duplicates == copies, seed
            assert result.table().to_pylist() == plain(rows), seed
            for suffix in ["parquet", "arrow", "jsonl", "csv", "safetensors"]:
                result.table().save(f"{seed}.{suffix}")
