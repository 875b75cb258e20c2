"""The workers' Celery settings. dagster-celery imports this module by name, from PYTHONPATH."""

import multiprocessing
import os

from celery.signals import worker_process_init

broker_url = result_backend = os.environ["DAGSTER_REDIS_URL"]

# A worker takes a run only when it has a free process. A run held in reserve would be stranded if it died.
worker_disable_prefetch = True
worker_prefetch_multiplier = 1

# Each run gets a new process, so that it loads the definitions as they are now, and gives its memory back.
worker_max_tasks_per_child = 1


@worker_process_init.connect
def _allow_step_processes(**_: object) -> None:
    """The UI's Materialize button starts a process for each step, which Celery's own processes may not do."""
    process = multiprocessing.current_process()
    process.daemon = False
    # Celery wraps the key in a class of its own, which multiprocessing refuses to hand to a child.
    process._config["authkey"] = bytes(process.authkey)
