"""Describing a flow for terminals, notebooks and the Dagster UI."""

import html

from data_engine.model.address import without_secrets
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Step


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def settings(flow: FlowSpec) -> dict[str, str]:
    trigger = flow.trigger
    found = {
        "Group": flow.group,
        "Runs": trigger.describe(),
        "Source": trigger.source
        and " ".join([without_secrets(trigger.source), *(f"*{end}" for end in trigger.extensions or ())]),
        "Senders": ", ".join(trigger.senders),
        "Pattern": trigger.pattern and trigger.pattern.text,
        "Latest by": None if trigger.latest_by is None else ", ".join(trigger.latest_by) or "all files",
        "Expects": flow.expected_files and flow.expected_files.describe(),
        "Archive": trigger.archive and without_secrets(trigger.archive),
        "Mirror": flow.mirror_root and without_secrets(flow.mirror_root),
        "Inputs": ", ".join(f"{item.name} ({item.label})" for item in flow.manual_inputs),
    }
    return {name: value for name, value in found.items() if value}


def step_line(step: Step) -> str:
    notes = [f"{verb} {name}" for verb, name in (("uses", step.use), ("saved as", step.save_as)) if name]
    return f"{step.label} ({', '.join(notes)})" if notes else step.label


def as_text(flow: FlowSpec) -> str:
    return "\n".join(
        [
            f"Flow {flow.id}" + (f": {flow.label}" if flow.label else ""),
            *(f"  {name}: {value}" for name, value in settings(flow).items()),
            *(f"  {number}. {step_line(step)}" for number, step in enumerate(flow.steps, 1)),
        ]
    )


def as_html(flow: FlowSpec) -> str:
    rows = "".join(
        f"<tr><th>{name}</th><td>{html.escape(text)}</td></tr>" for name, text in settings(flow).items()
    )
    steps = "".join(f"<li>{html.escape(step_line(step))}</li>" for step in flow.steps)
    return f"<h4>{html.escape(flow.label or flow.id)}</h4><table>{rows}</table><ol>{steps}</ol>"
