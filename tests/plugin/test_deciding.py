"""Held changes in Dagster: how they show, and the job that approves or rejects them."""

import dagster as dg
import pytest

from tests.support import shown

FLOW = (
    "inbox(pattern='s_{month:%Y-%m}*.csv', latest_by='month')"
    ".read(columns={'n': pl.Int64}).write_table('db.duckdb', 't')"
)


def decide(site, **config):
    job = site.definitions.resolve_job_def("ws__docs__approve_or_reject")
    return job.execute_in_process(config, instance=site.instance, raise_on_error=False)


def table_events(site):
    return len(site.instance.fetch_materializations(dg.AssetKey(["ws", "docs", "t"]), 99).records)


@pytest.fixture
def held(site):
    site.flow(FLOW)
    site.drop("s_2026-01.csv", n=[10], who=["hunter2"])
    site.sync()
    site.command("close", "docs", "2026-01")
    site.drop("s_2026-01 v2.csv", n=[12], who=["hunter3"])
    site.sync()
    return site


def test_a_held_resend_shows_its_difference_and_reaches_the_table_once_approved(held):
    health = shown.check(held)
    assert (health.passed, health.severity.value, table_events(held)) == (False, "WARN", 1)
    assert "the sum of n from 10 to 12" in health.description
    assert "hunter" not in repr(health)

    assert decide(held, decision="approve", by="Controller", note="Agreed.").success
    assert (held.sql("SELECT n FROM t"), table_events(held), shown.check(held).passed) == ([(12,)], 2, True)
    resend = held.metadata("docs", partition="s_2026-01 v2.csv")
    assert resend["replaces"] == "s_2026-01.csv"
    assert resend["difference"] == "1 row added, 1 removed; the sum of n from 10 to 12"
    assert "hunter" not in repr(resend)
    assert "Controller" in held.command("history", "docs").output


@pytest.mark.slow
def test_a_rejected_resend_changes_nothing_and_an_unknown_name_fails_the_job(held):
    assert "nope.csv has not been read" in shown.failure_text(
        decide(held, decision="reject", files=["nope.csv"])
    )
    assert decide(held, decision="reject", files=["s_2026-01 v2.csv"]).success
    held.sync()
    assert (held.sql("SELECT n FROM t"), table_events(held), shown.check(held).passed) == ([(10,)], 1, True)
    assert held.partitions() == ["s_2026-01.csv"]
