import base64
import json
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import safetensors.numpy

from harness import random_tables


def as_lists(value):
    """DuckDB gives fixed-size lists as tuples."""
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    return [as_lists(item) for item in value] if isinstance(value, list | tuple) else value


def test_any_table_dealt_out_at_random_comes_back_equal_and_others_can_read_it(launch):
    launch.ranks(3, Path(random_tables.__file__))
    for seed in random_tables.SEEDS:
        rows = random_tables.plain(random_tables.random_table(seed))
        ids = [row["id"] for row in rows]
        arrow = pa.ipc.open_file(f"{seed}.arrow").read_all()
        arrow.validate(full=True)
        assert arrow.to_pylist() == rows, seed
        assert pq.read_table(f"{seed}.parquet").to_pylist() == rows, seed
        ducks = duckdb.sql(f"from '{seed}.parquet'").fetchall()
        assert as_lists(ducks) == [list(row.values()) for row in rows], seed
        assert pd.read_parquet(f"{seed}.parquet")["id"].tolist() == ids
        assert pd.read_feather(f"{seed}.arrow")["id"].tolist() == ids

        as_json = json.dumps(rows, default=lambda data: base64.b64encode(data).decode())
        lines = Path(f"{seed}.jsonl").read_text().split("\n")[:-1]
        assert list(map(json.loads, lines)) == json.loads(as_json), seed
        multiline = pa.csv.ParseOptions(newlines_in_values=True)
        for read in [
            pd.read_json(f"{seed}.jsonl", lines=True, dtype=False),
            {"id": [id for (id,) in duckdb.sql(f"select id from '{seed}.jsonl'").fetchall()]},
            pd.read_csv(f"{seed}.csv"),
            duckdb.sql(f"select id from read_csv('{seed}.csv', header=true)").df(),
            pa.csv.read_csv(f"{seed}.csv", parse_options=multiline).to_pandas(),
        ]:
            assert list(map(str, read["id"])) == list(map(str, ids)), seed
        saved = safetensors.numpy.load_file(f"{seed}.safetensors")
        text_ids = isinstance(ids[0], str)
        assert saved["id"].tolist() == (list("".join(ids).encode()) if text_ids else ids)
