"""Under CI, a skip fails unless its reason begins with "no hardware: "."""

import os

import pytest


def fail_if_wrongly_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith("no hardware: "):
            report.outcome = "failed"
            report.longrepr = f"CI may skip only for absent hardware, not because: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_wrongly_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    """A whole file may skip, as it is imported."""
    return fail_if_wrongly_skipped((yield))
