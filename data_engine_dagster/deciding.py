"""The job with which a person approves or rejects a flow's held changes."""

import dagster as dg

from data_engine.errors import DataEngineError
from data_engine.model.spec import FlowSpec
from data_engine.runtime.commands.closing import approve, reject
from data_engine_dagster import naming
from data_engine_dagster.looker import Looker
from data_engine_dagster.project import Project
from data_engine_dagster.runs.config import job_tags

_COMMANDS = {"approve": approve, "reject": reject}
_CONFIG = {
    "decision": dg.Field(
        dg.Enum("Decision", [dg.EnumValue(name) for name in _COMMANDS]), description="approve or reject"
    ),
    "files": dg.Field([str], default_value=[], description="As all_files_ok names them, or [] for all held."),
    "note": dg.Field(str, default_value="", description="Why. It is kept with the decision."),
    "by": dg.Field(str, default_value="", description="Your name. The default is the run's user."),
}


def deciding_job(project: Project, flow: FlowSpec) -> dg.JobDefinition:
    name = naming.deciding_job_name(flow.id)

    @dg.op(name=f"{name}_op", config_schema=_CONFIG, out=dg.Out(dg.Nothing))
    def decide(context: dg.OpExecutionContext) -> None:
        config, instance = context.op_config, context.instance
        by = config["by"] or context.run.tags.get("user", "")
        try:
            opened = project.open(project.current(flow), instance)
            lines = _COMMANDS[config["decision"]](opened, config["files"], by, config["note"])
            for line in lines or [f"{flow.id} has nothing held."]:
                context.log.info(naming.printable(line))
            Looker(project, flow).look_and_report(instance)
        except DataEngineError as error:
            raise dg.Failure(naming.printable(str(error)), allow_retries=False) from None

    @dg.job(
        name=name,
        description=naming.markdown_text(f"Approves or rejects the changes that {flow.id} holds."),
        # The mapping keeps the op's name out of what a person has to type.
        config=dg.ConfigMapping(lambda config: {"ops": {decide.name: {"config": config}}}, _CONFIG),
        executor_def=dg.in_process_executor,
        run_tags=job_tags(flow),
    )
    def job() -> None:
        decide()

    return job
