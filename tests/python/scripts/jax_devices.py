"""Pushes JAX's arrays from one and two devices, and checks the rows."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import muster

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
mesh = Mesh(jax.devices(), ("d",))
GRID = [[0, 1], [2, 3], [4, 6], [7, 5]]


def spread(array, *axes):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))


columns = {}
for dtype in ["float32", "bfloat16", "float8_e4m3fn", "int4", "int32"]:
    one = jnp.array(GRID, dtype)
    columns[dtype] = {
        "one": one,
        "replicated": spread(one),
        "by_rows": spread(one, "d"),
        "by_columns": spread(one, None, "d"),
        "items": [spread(row, "d") for row in one],
    }
deleted = spread(jnp.arange(4), "d")
deleted.delete()

with muster.open("test", mask="kept") as out:
    with pytest.raises(muster.Invalid, match="deleted"):
        out.push(x=deleted, kept=True)
    with pytest.raises(muster.Invalid, match="traced"):
        jax.jit(lambda x: out.push(x=x, kept=True))(jnp.arange(4))
    out.push(columns, id=spread(jnp.arange(4), "d"), kept=spread(jnp.arange(4) < 3, "d"))
table = out.result().table()
for dtype, forms in columns.items():
    for form in forms:
        assert table[dtype][form].tolist() == GRID[:3], (dtype, form)
print("checked")
