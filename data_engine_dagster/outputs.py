"""Which assets a flow has: those that its op makes file by file, and the whole outputs below them."""

from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, RUNS_AUTHORS_CODE, StoredCall

ALL = "all"
"""The name of the asset for all the unnamed and hand-written outputs of a flow that runs file by file."""


def assets_of_op(flow: FlowSpec) -> list[str]:
    """The flow's stored steps and then its main asset. They have the flow's partitions."""
    return [*(name for name, step in flow.outputs.items() if isinstance(step, StoredCall)), MAIN]


def whole_outputs(flow: FlowSpec) -> list[str]:
    """The assets that each stand for one output with the rows of every file.

    No op makes them, and they have no partitions. Otherwise one failed file would fail them, and a deletion
    would never materialize them.
    """
    of_op = assets_of_op(flow)
    return [*(name for name in flow.output_names if name not in of_op), *([ALL] if has_all(flow) else [])]


def has_all(flow: FlowSpec) -> bool:
    may_write_by_hand = any(isinstance(step, RUNS_AUTHORS_CODE) for step in flow.steps) and (
        flow.places.mirror is not None or not flow.writes
    )
    return flow.places.per_file and ALL not in flow.outputs and (MAIN in flow.targets or may_write_by_hand)


def asset_loaded_as(flow: FlowSpec, output: str) -> str:
    """The asset that stands for what `load` reads under an output's name."""
    if output != MAIN:
        return output
    if flow.stand_in_for_main in flow.writes and flow.stand_in_for_main != MAIN:
        return flow.stand_in_for_main
    return ALL if has_all(flow) else MAIN
