"""What can be known of deploy/ without a container engine."""

import os
import re
import subprocess

import yaml

from tests.deployment.cluster import DEPLOY, SERVICES
from tests.support.site import REPO

INSTANCE = yaml.safe_load((DEPLOY / "dagster.yaml").read_text())


def test_only_the_ui_is_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {"webserver": ["127.0.0.1:3000:3000"]}


def test_passwords_must_come_from_the_environment():
    settings = [item for service in SERVICES.values() for item in service.get("environment", {}).items()]
    passwords = [value for name, value in settings if "PASSWORD" in name]
    passwords += [found for _, value in settings for found in re.findall(r"://[^/@:]*:([^/@]*)@", value)]
    assert passwords
    assert all(value.startswith("${POSTGRES_PASSWORD:?") for value in passwords)


def test_the_password_of_dagsters_database_is_offered_to_no_other_server():
    """libpq would send PGPASSWORD to any server whose URL has no password, such as a flow's warehouse."""
    environment = SERVICES["worker"]["environment"]
    assert "PGPASSWORD" not in environment
    for name in ("DAGSTER_POSTGRES_URL", "DATA_ENGINE_LEDGER"):
        assert "${POSTGRES_PASSWORD" in environment[name]


def test_the_manuals_commands_set_every_variable_that_compose_requires():
    page = (REPO / "docs" / "deployment.md").read_text(encoding="utf-8")
    script = "\n".join([*re.findall(r"^\$ (export .*)", page, re.M), "env"])
    lines = subprocess.check_output(["bash", "-ec", script], env={"PATH": os.environ["PATH"]}, text=True)
    exported = dict(line.split("=", 1) for line in lines.splitlines())
    required = set(re.findall(r"\$\{(\w+):\?", (DEPLOY / "compose.yaml").read_text()))
    assert required and all(exported.get(name) for name in required)
    assert exported["POSTGRES_PASSWORD"].isalnum()


def test_compose_sets_every_variable_that_the_settings_read():
    text = (DEPLOY / "dagster.yaml").read_text() + (DEPLOY / "workspace.yaml").read_text()
    read_elsewhere = {"DATA_ENGINE_LEDGER", "TZ"}
    assert {*re.findall(r"env: (\w+)", text), *read_elsewhere} == SERVICES["worker"]["environment"].keys()


def test_the_queue_lets_out_as_many_runs_as_the_workers_can_take():
    worker = SERVICES["worker"]
    each = int(re.search(r"--concurrency (\d+)", worker["command"])[1])
    assert INSTANCE["run_queue"]["max_concurrent_runs"] == each * worker["deploy"]["replicas"]


def test_telemetry_is_off():
    assert INSTANCE["telemetry"] == {"enabled": False}


def test_the_image_copies_only_what_exists_and_is_not_ignored():
    lines = re.findall(r"^COPY (.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    copied = {name for line in lines for name in line.split()}
    allowed = {line.strip("!/") for line in (REPO / ".dockerignore").read_text().split() if line[0] == "!"}
    assert copied == allowed
    assert all((REPO / name).exists() for name in copied)
