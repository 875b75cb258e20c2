"""Kill run workers and the daemon at random while files arrive: `python -m benchmarks.soak`."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.dev import MODULE, kill_tree
from tests.support.site import REPO, Site, eventually

CHAIN = "inbox(max_parallel=2, settle=1, on_delete='remove').step(read).step(write_slowly).write_table('db.duckdb', 'docs')"
CODE = '''
def write_slowly(context):
    """In place and in two halves, so that most kills leave a damaged file."""
    (PROJECT / "workers" / str(os.getpid())).touch()
    context.current.write_parquet(content := io.BytesIO())
    with context.mirror.with_suffix(".parquet").open("wb", buffering=0) as file:
        file.write(content.getvalue()[:100])
        time.sleep(0.15)
        file.write(content.getvalue()[100:])
    return context.current
'''


class Soak:
    def __init__(self, root: Path, files: int, seed: int) -> None:
        self.site, self.random = Site(root), random.Random(seed)
        self.expected = {f"{n % 5}/{n}.xlsx": [n * 10, n * 10 + 1, n * 10 + 2] for n in range(files)}
        self.site.home = root
        self.site.flow(CHAIN, f"import io\n{CODE}")
        (root / "workers").mkdir()
        shutil.copy(REPO / "dagster.yaml", root)
        self.kills: Counter[str] = Counter()
        self.start_daemon()

    def start_daemon(self) -> None:
        command = [Path(sys.executable).with_name("dagster-daemon"), "run", "-m", MODULE]
        with (self.site.root / "daemon.log").open("a") as log:
            self.daemon = subprocess.Popen(
                command, cwd=self.site.root, env=self.site.environment, stdout=log, stderr=log
            )

    def worker(self) -> psutil.Process | None:
        """A descendant of the daemon that has begun a step and is still alive."""
        began = {int(file.name) for file in (self.site.root / "workers").iterdir()}
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(self.daemon.pid).children(recursive=True)
            return next((p for p in family if p.pid in began and p.status() != psutil.STATUS_ZOMBIE), None)
        return None

    def kill(self) -> None:
        """A worker in mid-run; or the daemon with its code server and workers, in mid-run or at any time."""
        kind = self.random.choice(["worker", "worker", "daemon in mid-run", "daemon at any time"])
        if kind == "daemon at any time":
            time.sleep(self.random.uniform(0, 12))
        else:
            worker = eventually(self.worker, 300)
            time.sleep(self.random.uniform(0, 1))
        if kind == "worker":
            with suppress(psutil.NoSuchProcess):
                worker.kill()
                self.kills[kind] += 1
        else:
            kill_tree(self.daemon.pid)
            self.daemon.wait()
            self.kills[kind] += 1
            self.start_daemon()

    def run(self, kills: int) -> None:
        waiting = list(self.expected)
        while (left := kills - self.kills.total()) > 0:
            for _ in range(len(waiting) // left):
                name = waiting.pop(self.random.randrange(len(waiting)))
                self.site.drop(name, *self.expected[name])
            if not waiting and self.is_done():  # the last kill missed: give it work to hit
                shutil.rmtree(self.site.out / "docs/0")
            self.kill()
            print(f"{self.kills.total()} kills", end="\r", file=sys.stderr)
        eventually(lambda: time.sleep(5) or self.is_done(), 900)

    def is_done(self) -> bool:
        return self.site.states() == dict.fromkeys(self.expected, "done")

    def faults(self) -> dict[str, int]:
        outputs = self.site.outputs()  # raises on a damaged file
        wanted = {name.replace(".xlsx", ".parquet"): values for name, values in self.expected.items()}
        rows = Counter(self.site.sql("SELECT source_file, n FROM docs"))
        wanted_rows = Counter((name, value) for name, values in self.expected.items() for value in values)
        return {
            "lost or wrong outputs": sum(outputs.get(name) != values for name, values in wanted.items()),
            "stray files": len(outputs.keys() - wanted.keys()),
            "lost rows": (wanted_rows - rows).total(),
            "duplicate or stray rows": (rows - wanted_rows).total(),
            "journal entries left": len(list(self.site.root.glob("workspaces/.state/journal/*"))),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=500)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    options, started = parser.parse_args(), time.monotonic()
    root = Path(tempfile.mkdtemp(prefix="soak-")).resolve()
    os.chdir(root)
    os.environ["DAGSTER_HOME"] = str(root)
    soak = Soak(root, options.files, options.seed)
    try:
        soak.run(options.kills)
    finally:
        kill_tree(soak.daemon.pid)
    faults, attempts = soak.faults(), len(soak.site.calls())
    print(
        f"{options.files} files, {attempts} attempts, {time.monotonic() - started:.0f} s; kills: {dict(soak.kills)}"
    )
    print(faults)
    if any(faults.values()):
        sys.exit(f"The project is kept in {root}.")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
