"""What release 0.1.0 accepted and today's would refuse keeps its values, and can be resumed."""

import json
import shutil
from pathlib import Path

import pytest

from harness import MUSTER

from .answers import Reader

HERE = Path(__file__).parent
FLAGS = ("--data-dir=journal", "--lease=3600", "--keep=all")


@pytest.fixture
def server(serve):
    shutil.copytree(HERE / "0.1.0-doubtful/journal", "journal")
    return serve(*FLAGS)


def test_the_answers_are_those_of_the_release(server):
    today = Reader(MUSTER, server.variables, server.secret_file).collect()
    assert today == json.loads((HERE / "0.1.0-doubtful/answers.json").read_text())
    metrics = today["batch_values/1"]["after_reading"]["partial_eval"]["metrics"]
    assert [metrics[name]["value"] for name in ("sum", "mean", "weighted")] == [5, 2, 1.6]
    assert Path("journal/format").read_text() == "muster journal 2\n"


def test_a_resume_judges_the_old_rows_by_today_s_rules(server):
    script = """
        import pytest

        def resume(name, **options):
            with muster.open(name, "sum(value)", step=0, resume=True, **options) as out:
                out.push(id=[9], value=[16])
            return out.result()

        assert resume("rounding")["sum"] == 16.3
        assert resume("missing_key").table()["id"].tolist() == [2, 9]
        with pytest.raises(muster.Conflict, match="of a run that was resumed"):
            resume("local_ids")
        with pytest.raises(muster.Conflict, match="id=0 on ranks 0 and 1"):
            with muster.open("local_ids", step=0, resume=True) as out:
                out.present_ids()
        with pytest.warns(muster.MusterWarning, match="2 rows had the key of another"):
            assert resume("local_ids", on_conflict="warn")["sum"] == 19
    """
    server.run_python(script)


def test_rows_with_a_keep_column_are_resumed_under_that_mask(serve):
    shutil.copytree(HERE / "0.1.0/journal", "journal")
    server = serve(*FLAGS)
    script = """
        import pytest

        with pytest.raises(muster.Mismatch, match='give mask="keep"'):
            muster.open("keep", step=0, resume=True)
        with muster.open("keep", step=0, resume=True, mask="keep") as out:
            assert out.present_ids() == {0, 2, 3}
            out.push(id=[1, 4], value=[32, 64], keep=[True, False])
        assert out.result().table()["value"].tolist() == [1, 32, 8, 16]

        with muster.open("conflicts_default", step=0, resume=True) as out:
            out.push(id=[3], value=[16])
        assert out.result().table()["value"].tolist() == [1, 4, 8, 16]
    """
    server.run_python(script, server.token_for("whole"))
