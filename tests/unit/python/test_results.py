"""muster._results: the notes of promised metrics, which journals store."""

from muster._native import STATUSES
from muster._results.promised import SAVE_METRIC, failure_note, why_save_failed

# As release 0.1.0 published it.
STORED_NOTE = "metric 'muster:save' failed: cannot save to 'a.csv': File too large"


def test_the_note_of_a_failed_save_is_written_and_read_as_journals_hold_it():
    reason = why_save_failed({"status": STATUSES["INVALID"], "note": STORED_NOTE})
    assert reason == "cannot save to 'a.csv': File too large"
    assert failure_note(SAVE_METRIC, reason) == STORED_NOTE


def test_a_save_whose_rank_has_gone_names_the_rank():
    metric = {"status": STATUSES["DISCONNECTED"], "note": "any words", "promised_by": 3}
    assert why_save_failed(metric) == "rank 3, which had it, has gone"
