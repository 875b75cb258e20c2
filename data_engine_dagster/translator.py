"""How flows look as assets. Subclass `DataEngineTranslator` to change it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import dagster as dg

from data_engine.model import display
from data_engine.model.address import without_secrets
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, REJECTS, StoredCall, WriteExcel, WriteParquet, WriteTable
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine_dagster.naming import identifier, job_name, key_part, markdown_text
from data_engine_dagster.outputs import ALL, assets_of_op

MEND_AND_RELOAD = "Mend the module, and then choose Reload definitions. Until then the flow does not run."
_KINDS = {".xls": "excel", ".csv": "csv"}
"""By the start of a source's extension, the icon that its asset gets."""


@dataclass(frozen=True)
class DataEngineAssetData:
    """What the translator is given for each asset."""

    kind: Literal["flow", "output", "source", "broken"]
    workspace: str
    name: str
    """The flow's name, or the source's."""
    flow: FlowSpec | None = None
    """For a source, the first flow that watches it. A module that does not load has none."""
    output: str = MAIN
    path: Path | None = None
    """A local source, or the module that does not load."""
    error: str | None = None


class DataEngineTranslator:
    """Keys, groups, descriptions, owners, tags and metadata are yours to change.

    Dependencies and partitions are added afterwards, so renamed assets stay wired. A flow's history is kept
    under its key: a new key starts a new history.
    """

    def get_asset_spec(self, data: DataEngineAssetData) -> dg.AssetSpec:
        if data.flow is None:
            return dg.AssetSpec(
                key=_key(data.workspace, data.name),
                group_name="does_not_load",
                description=f"**This flow does not load.** {markdown_text(data.error or '')}\n\n"
                + MEND_AND_RELOAD,
                metadata={"error": dg.MetadataValue.text(data.error or ""), **_code_reference(data.path)},
                kinds={"python"},
            )
        return _source_spec(data, data.flow) if data.kind == "source" else _flow_spec(data, data.flow)


def _source_spec(data: DataEngineAssetData, flow: FlowSpec) -> dg.AssetSpec:
    source = flow.places.source
    assert source
    endings = flow.trigger.extensions or (Path(source.name).suffix.lower(),)
    kinds = {_KINDS[ending[:4]] for ending in endings if ending[:4] in _KINDS}
    what = "file" if flow.places.one_file else "folder"
    lines = [f"The watched {what} {source.name}.", without_secrets(flow.trigger.source or "")]
    return dg.AssetSpec(
        key=_key(data.workspace, "source", data.name),
        group_name=identifier(flow.group),
        description="\n\n".join(map(markdown_text, lines)),
        metadata={"path": dg.MetadataValue.path(str(source))},
        kinds=kinds or {"file"},
    )


def _flow_spec(data: DataEngineAssetData, flow: FlowSpec) -> dg.AssetSpec:
    step, workspace = flow.outputs.get(data.output), flow.origin.workspace
    metadata: dict[str, object] = _code_reference(workspace.module(flow.short_name) if workspace else None)
    is_rejects = step is None and data.output == REJECTS
    if columns := REJECTS_SCHEMA if is_rejects else flow.columns_of(data.output):
        metadata["dagster/column_schema"] = dg.TableSchema(
            [dg.TableColumn(name, "any" if dtype is None else str(dtype)) for name, dtype in columns.items()]
        )
    if isinstance(step, WriteTable):
        kind = flow.destinations[step.name].kind
        kinds = {"deltalake" if kind == "delta" else kind}
        description = f"A table in {without_secrets(step.database)}, written by {data.name}."
        metadata["dagster/table_name"] = step.name
    elif isinstance(step, StoredCall):
        kinds, description = {"polars"}, f"A step of {data.name}, kept so that it can be run alone."
    elif isinstance(step, WriteExcel):
        kinds, description = {"excel"}, f"Workbooks that {data.name} writes. Its rows list them."
    elif is_rejects:
        kinds, description = {"parquet"}, f"The bad rows that {data.name} left out, each with its reason."
    elif step is None and data.output == ALL:
        kinds, description = {"file"}, f"What {data.name} has written for all its files."
    else:
        kinds = {"polars", "parquet"} if isinstance(step, WriteParquet) else {"polars"}
        description = f"A Parquet output of {data.name}."
    if data.output == MAIN and flow.label:
        metadata["label"] = dg.MetadataValue.text(flow.label)
    return dg.AssetSpec(
        key=_key(data.workspace, data.name, *filter(None, [data.output])),
        group_name=identifier(flow.group),
        description=markdown_text(description) if data.output else _describe_flow(flow),
        metadata=metadata,
        kinds=kinds,
        code_version=flow.origin.version if data.output in assets_of_op(flow) else None,
    )


def _describe_flow(flow: FlowSpec) -> str:
    """Markdown whose first line, the one shown in lists of assets, says what the flow is for."""
    facts = [
        f"- **{name}:** {markdown_text(text)}"
        for name, text in display.settings(flow).items()
        if name != "Group"
    ]
    steps = [
        f"{number}. {markdown_text(display.step_line(step))}" for number, step in enumerate(flow.steps, 1)
    ]
    opening = [markdown_text(text) for text in (flow.origin.description, flow.label) if text]
    opening = opening or [f"Runs {flow.trigger.describe()}."]
    return "\n\n".join([*opening, "\n".join(facts), "**Steps**", "\n".join(steps), *_ui_hints(flow)])


def _ui_hints(flow: FlowSpec) -> Iterator[str]:
    """Lines that say where to find in the UI what Dagster's own pages do not point to."""
    if flow.places.per_file:
        yield "Each file is a partition. Under **Checks**, `all_files_ok` says what became of each."
    if any(item.required for item in flow.manual_inputs):
        yield (
            f"To run it, [open its launchpad](/guess/{job_name(flow.id)}/playground), choose "
            '**Scaffold missing config**, and give each date in quotes: `"2026-01-31"`.'
        )


def _key(*parts: str) -> dg.AssetKey:
    return dg.AssetKey([key_part(part) for part in parts])


def _code_reference(module: Path | None) -> dict[str, object]:
    if module is None:
        return {}
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        reference = dg.LocalFileCodeReference(file_path=str(module), line_number=1, label="flow module")
        return {"dagster/code_references": dg.CodeReferencesMetadataValue(code_references=[reference])}
