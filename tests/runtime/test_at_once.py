"""Runs, `forget` and the store's clean-up in processes of their own, all at the same time."""

import random
import subprocess
import sys
import time

import pytest

from tests.support.direct import Direct
from tests.support.site import REPO

WORKER = """
import sys, time, uuid
from pathlib import Path

from data_engine.planning.launches import Launch
from data_engine.runtime.running.run import Run
from data_engine.runtime.syncing.tidying import clean_up
from tests.support.direct import Direct
from tests.support.site import Site

job, direct = sys.argv[1], Direct(Site(Path(sys.argv[2])))
while not (direct.site.root / "stop").exists():
    if job == "forget":
        direct.forget()
        time.sleep(0.2)
    elif job == "clean":
        clean_up(direct.open(), thoroughly=True)
    else:
        launch = Launch(keys=[f"{job}{number}.csv" for number in range(3)], sweep=False, workers=1)
        with Run(direct.open(), launch, run_id=uuid.uuid4().hex) as run:
            list(run.outcomes())
    print(job, flush=True)
"""


@pytest.mark.slow
def test_two_runs_a_forget_and_the_clean_up_at_once_lose_nothing(files, no_backoff):
    files.flow("inbox(on_delete='keep', max_parallel=2).read().write_parquet().write_table('db.duckdb', 't')")
    kept, _ = files.drop("kept.csv", 99), files.drop("anchor.csv", 98)
    (direct := Direct(files)).sync()
    kept.unlink()
    direct.sync()
    expected, choice = {"kept.csv": 99, "anchor.csv": 98}, random.Random(0).choice

    def edit(name):
        # So few values that a result is often made again just as the clean-up is about to delete it.
        expected[name] = choice(range(3))
        files.drop("../draft.csv", expected[name]).replace(files.inbox / name)

    names = [f"{run}{number}.csv" for run in "ab" for number in range(3)]
    for name in names:
        edit(name)
    logs = {job: files.root / f"{job}.log" for job in ("a", "b", "forget", "clean")}
    workers = []
    try:
        for job, log in logs.items():
            with log.open("w") as output:
                workers.append(
                    subprocess.Popen([sys.executable, "-c", WORKER, job, files.root], cwd=REPO, stdout=output)
                )
        deadline = time.monotonic() + 120
        while min(len(log.read_text().split()) for log in logs.values()) < 15:
            assert [worker.poll() for worker in workers] == [None] * 4
            assert time.monotonic() < deadline, "one of them is kept waiting by the others"
            edit(choice(names))
            time.sleep(0.05)
    finally:
        (files.root / "stop").touch()
        endings = [worker.wait(120) for worker in workers]
    assert endings == [0] * 4

    held = {name for file in direct.open().files().values() for name in file.stored_names()}
    assert all((files.root / "workspaces/.state/store/objects" / name).exists() for name in held)
    direct.sync()
    (files.workspace / "databases/db.duckdb").unlink()
    direct.sync()
    assert dict(files.sql("SELECT source_file, n FROM t")) == expected
    assert files.outputs() == {name.replace("csv", "parquet"): [n] for name, n in expected.items()}
