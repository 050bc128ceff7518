"""muster._native: what it takes from the C libraries."""

import os
import re

import pytest

from harness import ROOT
from muster import _native
from muster._base.column_types import Type


@pytest.mark.parametrize(
    ("enum", "prefix", "exported"),
    [
        ("muster_status", "MUSTER_E_", _native.STATUSES),
        ("muster_type", "MUSTER_", Type.__members__),
        ("muster_on_conflict", "MUSTER_CONFLICT_", _native.CONFLICT_POLICIES),
        ("muster_field_flag", "MUSTER_FIELD_", _native.FIELD_FLAGS),
    ],
)
def test_every_member_of_an_enum_is_exported(enum, prefix, exported):
    header = (ROOT / "common/include/muster/types.h").read_text()
    body = re.search(rf"^enum {enum} {{(.*?)^}};", header, re.S | re.M)[1]
    assert list(exported) == re.findall(rf"^    {prefix}(\w+)", body, re.M)


@pytest.mark.parametrize(
    ("variables", "spans_hosts"),
    [
        ({}, None),
        ({"WORLD_SIZE": "4"}, None),
        ({"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}, True),
        ({"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "4", "SLURM_STEP_NUM_NODES": "2"}, False),
        ({"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, True),
        ({"PMI_SIZE": "4", "MPI_LOCALNRANKS": "4"}, False),
        ({"SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_NUM_TASKS": "4"}, False),
        # One `srun -N1` for each node: the step is not the job.
        ({"SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_NUM_TASKS": "2"}, None),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, None),
        ({"SLURM_STEP_NUM_NODES": "2"}, True),
    ],
)
def test_the_innermost_launcher_says_whether_the_job_spans_hosts(
    monkeypatch, variables, spans_hosts
):
    for name in list(os.environ):
        if name.endswith(("WORLD_SIZE", "WORLD_LOCAL_SIZE", "NUM_NODES", "NUM_TASKS")):
            monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert _native.job_spans_hosts(4) is spans_hosts
