"""Building a flow from its module, and checking that it can run."""

import traceback
from dataclasses import replace
from pathlib import Path

from data_engine.destinations import require_destination
from data_engine.errors import FlowValidationError, describe_error
from data_engine.filesystems import protocol_of
from data_engine.model.arguments import require
from data_engine.model.extras import require_extra
from data_engine.model.feedback import SmtpServer
from data_engine.model.mail import MailServer
from data_engine.model.receipts import Location
from data_engine.model.spec import FlowOrigin, FlowSpec
from data_engine.model.steps import REJECTS, Collect, Load, Read, WriteExcel, WriteParquet, WriteTable
from data_engine.model.workspace import Workspace
from data_engine.redaction import redacting, split_url
from data_engine.storage.names import short_hash
from data_engine.workspace.code import FlowCode, read_code
from data_engine.workspace.importing import import_flow_module
from data_engine.workspace.lookups import remembering


@redacting()
def build_flow(workspace: Workspace, code: FlowCode, *, check: bool = True) -> FlowSpec:
    """Whatever goes wrong becomes a `FlowValidationError` that names the author's file and line.

    Without `check`, the flow's places are not resolved, so their environment variables need not be set.
    """
    try:
        module, lookups = import_flow_module(code)
        require(callable(getattr(module, "build", None)), "The module needs a build() that returns a Flow.")
        with remembering(lookups):
            built = module.build()
        if not isinstance(built, FlowSpec):
            raise FlowValidationError(f"build() must return a Flow, not {type(built).__name__}.")
        description = getattr(module, "DESCRIPTION", None)
        require(isinstance(description, str | None), "DESCRIPTION must be a string.")
        # `code.version` ignores writes. But with none, the last frame is written, so having any matters.
        version = short_hash(code.version, str(bool(built.writes)))
        flow = replace(
            built, origin=FlowOrigin(workspace, code.module.stem, description, version, code.digest, lookups)
        )
        if check:
            check_runnable(flow)
    except (Exception, SystemExit) as error:
        where = _authors_line(error, code) or code.module
        raise FlowValidationError(f"{where}: {describe_error(error)}") from error
    return flow


def with_fresh_lookups(flow: FlowSpec) -> FlowSpec:
    """The flow, built again if its module holds a lookup that has changed since it was loaded."""
    if not (flow.version and flow.origin.lookups.have_changed()):
        return flow
    return build_flow(flow.workspace, read_code(flow.workspace.module(flow.short_name)))


@redacting()
def check_runnable(flow: FlowSpec) -> None:
    """Check the rules that need the whole flow, which the builder cannot check one call at a time."""
    places = flow.places
    require(flow.steps, "The flow has no steps.")
    require(
        flow.trigger.mode != "upstream" or any(isinstance(step, Load) for step in flow.steps),
        'mode="upstream" needs a load() to follow.',
    )
    for step in flow.steps:
        if isinstance(step, WriteParquet | WriteExcel):
            call = "write_excel" if isinstance(step, WriteExcel) else "write_parquet"
            require(places.mirror, f"{call}() needs an output folder. Add .mirror(root=...).")
        elif isinstance(step, Read):
            require(
                places.unit_has_file,
                "read() needs one source file. For a batch, use .collect(...).map(read_file).",
            )
        elif isinstance(step, Collect):
            require(step.root or places.source, "collect() needs root=, or a source in watch().")
        elif isinstance(step, WriteTable | Load):
            require(flow.origin.workspace, "Tables and load() need a flow in a workspace.")
    require(
        not (flow.allows_rejects and REJECTS in flow.outputs),
        f"max_rejects gives the flow the output {REJECTS!r}. Give the other output another name.",
    )
    require(
        places.per_file or not places.archive,
        "archive= needs a folder that is run file by file. For one file, watch its folder with "
        'pattern="name".',
    )
    require(not places.archive or places.archive != places.source, "archive= must not be the source itself.")
    if flow.expected_files:
        flow.expected_files.check_against(flow.trigger)
    _check_mail(flow)
    folders = (None if places.is_mailbox else places.source, places.archive, places.mirror)
    for address in (*folders, flow.feedback_folder):
        if address and address.url:
            protocol_of(address)  # This reports a missing extra now.
    # Resolving the destinations also reports a missing environment variable now.
    for name, destination in flow.destinations.items():
        require_destination(*destination, name)
    _require_one_login_each(flow)


def _check_mail(flow: FlowSpec) -> None:
    places, feedback = flow.places, flow.feedback_to
    if places.source and places.is_mailbox:
        require(
            flow.trigger.senders,
            'Anyone can send mail, so a mailbox needs senders, as in senders=["*@north.example"].',
        )
        require_extra("mail", places.source)
        MailServer.at(places.source)
    if feedback is None:
        return
    require(places.unit_has_file, "feedback() needs a flow that runs once for each file.")
    require(
        flow.feedback_folder not in (places.source_root, places.archive or places.source_root),
        "The folder of feedback() must not be the source or the archive. A subfolder will do.",
    )
    for name in feedback.contacts:
        flow.trigger.require_field(name, "contacts")
    if feedback.smtp:
        SmtpServer.parse(feedback.smtp)
        require(
            feedback.contacts or flow.trigger.senders,
            'feedback(smtp=) needs addresses, as in contacts={"branch": {"North": "a@north.example"}}.',
        )


def _require_one_login_each(flow: FlowSpec) -> None:
    """A flow opens each location once, so a second URL's user and settings would be silently ignored."""
    logins: dict[Location, tuple[str, str]] = {}
    for name, (_, address) in flow.destinations.items():
        if address.url:
            parts = split_url(address.url)
            login = parts["user"], parts["query"]
            require(
                logins.setdefault(flow.targets[name].location, login) == login,
                f"The flow writes to {address} twice, the second time with another user or other settings. "
                "Give the same URL both times. If they are two databases, name each one's host and database "
                "before the ?, or write to them from two flows.",
            )


def _authors_line(error: BaseException, code: FlowCode) -> str | None:
    """The innermost line of the workspace's own code that led to the error."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename) in code.sources:
        return f"{error.filename}, line {error.lineno}"
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in code.sources
    ]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None
