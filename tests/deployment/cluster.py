"""The services of deploy/compose.yaml as processes on loopback, started with that file's own commands."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

from tests.support.dev import Api, free_port, kill_tree
from tests.support.postgres import program
from tests.support.site import REPO, eventually

DEPLOY = REPO / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
DRIVER = SERVICES["worker"]["environment"]["DAGSTER_POSTGRES_URL"].partition(":")[0]


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


class Cluster(Api):
    def __init__(self, root, **variables):
        self.root, self.processes, self._stack = root, {}, ExitStack()
        self.ports = {name: free_port() for name in ("postgres", "redis", "code", "webserver")}
        super().__init__(self.ports["webserver"])
        self.home = root / "dagster_home"
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "DAGSTER_HOME": str(self.home),
            "PYTHONPATH": str(self.home),
            "DAGSTER_POSTGRES_URL": f"{DRIVER}://dagster@127.0.0.1:{self.ports['postgres']}/postgres",
            "DATA_ENGINE_LEDGER": f"postgresql://dagster@127.0.0.1:{self.ports['postgres']}/postgres",
            "DAGSTER_REDIS_URL": f"redis://127.0.0.1:{self.ports['redis']}/0",
            "DAGSTER_CODE_HOST": "127.0.0.1",
            "DAGSTER_CODE_PORT": str(self.ports["code"]),
            **variables,
        }

    def __enter__(self):
        with self._stack:
            shutil.copytree(DEPLOY, self.home)
            self._start_postgres()
            self._start_redis()
            assert self.start("migrate").wait(120) == 0, self.log("migrate")
            self.start("code")
            self.start("webserver")
            eventually(self.is_up)
            self.start("daemon")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, service, name=None, *extra, folder=None, **variables):
        command = re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", SERVICES[service]["command"])
        local = {
            "0.0.0.0": "127.0.0.1",
            "3000": str(self.ports["webserver"]),
            "4000": str(self.ports["code"]),
            "/opt/dagster/workspace.yaml": str(self.home / "workspace.yaml"),
        }
        words = [local.get(word, word) for word in shlex.split(command)]
        return self._spawn(
            name or service, [*words, *extra], env=self.environment | variables, cwd=folder or self.root
        )

    def start_worker(self, name, folder=None):
        """With room for one run, so that two runs need two workers. Steps see its name as $WORKER.

        With `folder`, it works in a copy of the project there, as on a machine of its own.
        """
        if folder:
            shutil.copytree(
                self.root / "workspaces", folder / "workspaces", ignore=shutil.ignore_patterns(".state")
            )
        self.start("worker", name, "--concurrency", "1", "--hostname", name, folder=folder, WORKER=name)
        eventually(lambda: " ready." in self.log(name))

    def kill(self, name):
        self._stop(self.processes[name], None)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.root, env=self.environment, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _spawn(self, name, command, stop=None, **options):
        with (self.root / f"{name}.log").open("a") as log:
            process = self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, **options)
        self._stack.callback(self._stop, process, stop)
        return process

    def _stop(self, process, stop):
        if stop and process.poll() is None:
            process.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
        if process.poll() is None:
            kill_tree(process.pid)
            process.wait()

    def _start_postgres(self):
        # Postgres refuses root, and another user cannot enter pytest's folders.
        data = self._stack.enter_context(tempfile.TemporaryDirectory())
        options = {"cwd": data}
        if os.geteuid() == 0:
            shutil.chown(data, "postgres")
            options |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        initdb = [program("initdb"), "-D", data, "-U", "dagster", "-A", "trust", "-E", "UTF8", "--no-locale"]
        assert self._spawn("initdb", [*initdb, "--no-sync"], **options).wait(120) == 0, self.log("initdb")
        address = ["-h", "127.0.0.1", "-p", str(self.ports["postgres"])]
        server = [program("postgres"), "-D", data, "-k", "", "-F", *address]
        self._spawn("postgres", server, signal.SIGQUIT, **options)
        eventually(lambda: succeeds(program("pg_isready"), "-U", "dagster", *address))

    def _start_redis(self):
        port = str(self.ports["redis"])
        server = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        self._spawn("redis", server, cwd=self.root)
        eventually(lambda: succeeds(program("redis-cli"), "-h", "127.0.0.1", "-p", port, "ping"))
