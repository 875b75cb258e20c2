"""`run --once`: each flow does its work once, after the flows that it depends on."""

import graphlib
import os
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import dagster as dg
from rich.progress import Progress

from data_engine.errors import DataEngineError
from data_engine.model.spec import FlowSpec
from data_engine_dagster.cli.flow_pass import FlowPass, PassResult
from data_engine_dagster.cli.run_process import RunProcess, RunProcesses
from data_engine_dagster.project import Project

MOST_RUNS_AT_ONCE = max(2, min(4, os.cpu_count() or 1))


def run_pass(
    project: Project,
    instance: dg.DagsterInstance,
    flows: list[FlowSpec],
    progress: Progress,
    processes: RunProcesses,
    *,
    force: bool,
    inputs: Mapping[str, Any],
) -> dict[str, PassResult]:
    """Give each flow's result, by its id. Flows that do not depend on each other run side by side."""

    def run_flow(flow: FlowSpec) -> PassResult:
        try:
            return FlowPass(project, instance, flow, processes, progress, force=force, inputs=inputs).run()
        except (DataEngineError, OSError) as error:
            return PassResult(errors=[str(error)], stopped=True)

    chosen = {flow.id: flow for flow in flows}
    upstream = {flow.id: project.upstream_ids(flow) for flow in project.flows.values()}
    order = graphlib.TopologicalSorter(upstream)
    order.prepare()
    results: dict[str, PassResult] = {}
    running: dict[Future[PassResult], str] = {}
    pool = ThreadPoolExecutor(MOST_RUNS_AT_ONCE)  # A `with` block would make Ctrl+C wait for the steps.
    while order.is_active():
        for flow_id in order.get_ready():
            obstacles = [
                up
                for up in upstream.get(flow_id, ())
                if up in results and _stops_others(chosen[up], results[up])
            ]
            if flow_id not in chosen:
                order.done(flow_id)
            elif obstacles:
                results[flow_id] = PassResult(
                    notes=[f"waits for {min(obstacles)}, which did not finish"], not_started=True
                )
                order.done(flow_id)
            else:
                running[pool.submit(run_flow, chosen[flow_id])] = flow_id
        for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
            results[running[future]] = future.result()
            order.done(running.pop(future))
    list(pool.map(RunProcess.close, processes.all))
    pool.shutdown()
    return results


def _stops_others(flow: FlowSpec, result: PassResult) -> bool:
    """Whether the flows downstream must not run. One bad file among good ones does not stop them."""
    some_good = flow.places.per_file and bool(result.counts["done"] or result.counts["archived"])
    return result.not_started or (bool(result.errors) and not some_good)
