"""Any sequence of changes ends with the outputs of a run from scratch, and repeats no work."""

import os
import shutil
import tempfile
from pathlib import Path

import dagster as dg
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.support.site import Site

NAMES = st.sampled_from(["a.csv", "b.csv", "c, d.csv", "sub/a.csv", "sub/e.csv"])
VALUES = st.lists(st.integers(1, 3), min_size=1, max_size=2)
CHAIN = """inbox(on_delete="remove", max_parallel=2).step(read).step(scale)
    .write_parquet().write_table("db.duckdb", "docs").step(maybe_fail)"""
CODE = """
def scale(context):
    return context.current * context.config.require("rates")["factor"]

def maybe_fail(context):
    fault = PROJECT / "faults" / context.metadata["file_hash"]
    if (PROJECT / "faulty").exists() and not fault.exists():
        fault.touch()
        raise OSError("the network blinked")
"""


class Folder(RuleBasedStateMachine):
    def __init__(self, empty_home, parent):
        super().__init__()
        self.site = site = Site(Path(tempfile.mkdtemp(dir=parent)))
        site.instance = dg.DagsterInstance.from_config(str(shutil.copytree(empty_home, site.home)))
        site.flow(CHAIN, CODE)
        self.files, self.done, self.faults = {}, {}, 0
        self.set_factor(1)
        self.write("a.csv", [1])

    @rule(name=NAMES, values=VALUES)
    def write(self, name, values):
        self.site.drop(name, *values)
        self.files[name] = values

    def pick(self, index):
        return sorted(self.files)[index % len(self.files)]

    @rule(index=st.integers(0, 4))
    def touch(self, index):
        os.utime(self.site.inbox / self.pick(index))

    @rule(index=st.integers(0, 4), new=NAMES)
    def rename(self, index, new):
        old = self.pick(index)
        (self.site.inbox / new).parent.mkdir(exist_ok=True)
        (self.site.inbox / old).replace(self.site.inbox / new)
        self.files[new] = self.files.pop(old)

    @precondition(lambda self: len(self.files) > 1)
    @rule(index=st.integers(0, 4))
    def delete(self, index):
        name = self.pick(index)
        (self.site.inbox / name).unlink()
        del self.files[name]

    @rule(factor=st.integers(1, 3))
    def set_factor(self, factor):
        self.factor = factor
        self.site.write("config/rates.toml", f"factor = {factor}")

    @precondition(lambda self: self.faults < 3)  # after more, a file rightly rests as failed
    @rule()
    def fail_once_after_writing(self):
        """One tick's runs fail, and the folder may change again before any retry."""
        site = self.site
        self.faults += 1
        (site.root / "faults").mkdir()
        (site.root / "faulty").touch()
        for request in site.tick().run_requests:
            site.launch(request=request)
        (site.root / "faulty").unlink()
        shutil.rmtree(site.root / "faults")
        failed = site.calls()
        assert not set(failed) & self.up_to_date()
        self.done = {
            name: done
            for name, done in self.done.items()
            if name in site.partitions_as_files() and name not in failed
        }

    def up_to_date(self):
        return {name for name, values in self.files.items() if self.done.get(name) == (values, self.factor)}

    @rule()
    def settle(self):
        site = self.site
        site.sync()
        self.faults = 0
        assert site.calls() == sorted(self.files.keys() - self.up_to_date())
        self.done = {name: (values, self.factor) for name, values in self.files.items()}
        scaled = {name: [value * self.factor for value in values] for name, values in self.files.items()}
        assert site.outputs() == {name.replace(".csv", ".parquet"): values for name, values in scaled.items()}
        rows = sorted((name, value) for name, values in scaled.items() for value in values)
        assert sorted(site.sql("SELECT source_file, n FROM docs")) == rows
        assert site.partitions_as_files() == set(self.files)

    def teardown(self):
        try:
            self.settle()
        finally:
            self.site.instance.dispose()


@pytest.mark.parametrize("examples", [4, pytest.param(40, marks=pytest.mark.slow)])
def test_outputs_follow_any_sequence_of_changes(empty_home, tmp_path, no_backoff, examples):
    run_state_machine_as_test(
        lambda: Folder(empty_home, tmp_path),
        settings=settings(
            max_examples=examples,
            stateful_step_count=25,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
