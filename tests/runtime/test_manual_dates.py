"""The dates that a person gave stay with the work that they were given for."""

import pytest

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.errors import FlowExecutionError, UnavailableError
from tests.runtime.short_flows import (
    FEBRUARY,
    JANUARY,
    MONTH,
    RESENDS,
    WRITE,
    values,
)


@pytest.mark.parametrize("required", [True, False])
def test_dates_outlast_a_pause_in_the_sync(files, direct, monkeypatch, required):
    files.flow(
        f"inbox(mode='manual').date_range_input(name='p', label='P', required={required}).read().step(month){WRITE}.sink(lambda c: note(c.current['n'][0]))",
        MONTH,
    )
    files.drop("a.csv", 9)
    with monkeypatch.context() as patch:

        def down(*a):
            raise UnavailableError("down")

        patch.setattr(DuckDBDestination, "apply", down)
        with pytest.raises(UnavailableError):
            files.load().run_once(inputs=FEBRUARY)
    direct.sync()
    assert (values(files), files.calls()) == ([2], ["2"])


def test_a_forced_run_resumes_after_a_pause_that_follows_a_sink(files, direct):
    code = (
        MONTH
        + "from data_engine import UnavailableError\ndef gate(c):\n    if (PROJECT/'down').exists(): raise UnavailableError('down')\n    return c.current\n"
    )
    files.flow(
        f"inbox(mode='manual').date_range_input(name='p', label='P').read().sink(lambda c: note('s')).step(gate).step(month){WRITE}",
        code,
    )
    files.drop("a.csv", 9)
    files.load().run_once(inputs=JANUARY)
    (files.root / "down").touch()
    with pytest.raises(UnavailableError):
        files.load().run_once(inputs=FEBRUARY)
    (files.root / "down").unlink()
    direct.sync()
    assert values(files) == [2]


def test_a_retry_does_not_load_files_that_nobody_asked_for(files, direct):
    code = """
    def month(c):
        assert not (PROJECT/'down').exists()
        return c.current.with_columns(m=pl.lit(c.inputs['p'].start))
    """
    files.flow(
        f"inbox({RESENDS}, mode='manual').date_range_input(name='p', label='P').read().step(month){WRITE}",
        code,
    )
    files.drop("a_sales.csv", 1)
    (files.root / "down").touch()
    with pytest.raises(FlowExecutionError):
        files.load().run_once(inputs={"p": {"start": "2026-01-01", "end": "2026-01-31"}})
    (files.root / "down").unlink()
    files.drop("b_sales.csv", 2)
    direct.sync()
    assert values(files) == [1]
