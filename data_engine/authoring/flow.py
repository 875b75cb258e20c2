"""The flow builder. Its methods check their arguments and add them to the frozen `FlowSpec`."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from data_engine.authoring.origin import calling_origin
from data_engine.authoring.queries import FlowQueries
from data_engine.context.flow_context import FlowContext
from data_engine.errors import FlowValidationError
from data_engine.model import arguments
from data_engine.model import steps as kinds
from data_engine.model.address import Address, expand, is_url, refuse_login
from data_engine.model.arguments import require
from data_engine.model.expected_files import Day, Each, Every, ExpectedFiles
from data_engine.model.feedback import Feedback
from data_engine.model.inputs import DateRangeInput
from data_engine.model.mail import address_patterns
from data_engine.model.pattern import FilePattern
from data_engine.model.spec import FlowOrigin
from data_engine.model.steps import Step
from data_engine.model.trigger import Mode, OnCodeChange, OnDelete, RunAs, Trigger, clock_times
from data_engine.model.warehouses import DltDestination, url_of

StepFunction = Callable[[FlowContext], object]
PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Flow(FlowQueries):
    """A chain of steps and what triggers it. Every method returns a new flow."""

    origin: FlowOrigin = field(default_factory=calling_origin, kw_only=True)

    def __post_init__(self) -> None:
        arguments.text(self.group, "group")
        arguments.optional_text(self.name, "name")
        arguments.optional_text(self.label, "label")
        require(self.trigger.mode == "manual" or not self.manual_inputs, "Only manual flows can take inputs.")
        object.__setattr__(self, "name", self.origin.name or self.name)
        object.__setattr__(self, "tags", arguments.tags({} if self.tags is None else self.tags))
        object.__setattr__(self, "resources", arguments.texts(self.resources, "A resource's name"))

    def watch(
        self,
        *,
        mode: Mode,
        run_as: RunAs = "individual",
        max_parallel: int = 1,
        source: PathLike | None = None,
        interval: str | None = None,
        time: str | Collection[str] | None = None,
        extensions: str | Collection[str] | None = None,
        settle: float | None = None,
        on_delete: OnDelete | None = None,
        on_code_change: OnCodeChange | None = None,
        skip_unchanged: bool = False,
        timezone: str | None = None,
        pattern: str | None = None,
        latest_by: str | Collection[str] | None = None,
        archive: PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
        senders: str | Collection[str] | None = None,
    ) -> Self:
        """Say when the flow runs and on which files. `settle` is in seconds, and 1 by default."""
        require(
            not senders or str(source).lower().startswith(("imap", "${")),
            "senders is for a mailbox, whose source starts with imaps://.",
        )
        trigger = Trigger(
            mode=mode,
            run_as=run_as,
            max_parallel=max_parallel,
            source=None if source is None else arguments.path_text(source, "source"),
            interval=interval,
            times=() if time is None else clock_times(time),
            extensions=None if extensions is None else arguments.extensions(extensions),
            settle=(0 if mode == "manual" else 1) if settle is None else settle,
            on_delete=on_delete,
            on_code_change=on_code_change,
            skip_unchanged=skip_unchanged,
            timezone=timezone,
            pattern=None if pattern is None else FilePattern.parse(arguments.text(pattern, "pattern")),
            latest_by=None if latest_by is None else arguments.texts(latest_by, "latest_by"),
            archive=None if archive is None else arguments.path_text(archive, "archive"),
            storage_options=arguments.options(storage_options),
            senders=() if senders is None else address_patterns(senders, "senders"),
        )
        return self._with(trigger=trigger)

    def feedback(
        self,
        folder: PathLike | None = None,
        smtp: str | None = None,
        contacts: Mapping[str, Mapping[Any, str | Collection[str]]] | None = None,
    ) -> Self:
        """Give the sender of each bad file a workbook of what to correct, in `folder` or by mail."""
        return self._with(feedback_to=Feedback.of(folder, smtp, contacts))

    def expect_files(
        self,
        *,
        every: Every,
        within: str,
        each: Each | None = None,
        holidays: str | Collection[Day] | None = None,
        since: Day | None = None,
        until: Day | None = None,
    ) -> Self:
        """Call a file `late` if it has not loaded by `within` after its period ends."""
        return self._with(expected_files=ExpectedFiles.of(every, within, each, holidays, since, until))

    def keep_history(self, duration: str) -> Self:
        """Keep each version's original and results for this long after they stop counting, as in "7y"."""
        return self._with(history_seconds=arguments.long_time(duration, "keep_history"))

    def mirror(self, *, root: PathLike, storage_options: Mapping[str, Any] | None = None) -> Self:
        """Name the output folder, whose layout follows the source's."""
        return self._with(
            mirror_root=arguments.path_text(root, "root"), mirror_options=arguments.options(storage_options)
        )

    def depends_on(self, *paths: PathLike) -> Self:
        """Run again when one of these files or folders changes. Use it for what `open()` or DuckDB reads."""
        written = tuple(arguments.path_text(path, "A path") for path in paths)
        require(written and not any(map(is_url, written)), "depends_on() needs one or more local paths.")
        return self._with(declared_dependencies=(*self.declared_dependencies, *written))

    def date_range_input(self, name: str, label: str, required: bool = True, inclusive: bool = True) -> Self:
        """Ask for two dates at launch, as `context.inputs[name]`."""
        new = DateRangeInput(
            arguments.text(name, "name"),
            arguments.text(label, "label"),
            arguments.flag(required, "required"),
            arguments.flag(inclusive, "inclusive"),
        )
        require(all(old.name != new.name for old in self.manual_inputs), f"Two inputs are named {name!r}.")
        return self._with(manual_inputs=(*self.manual_inputs, new))

    def step(
        self,
        fn: StepFunction,
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
        *,
        asset: bool = False,
    ) -> Self:
        """Call `fn(context)`. With `asset=True` the result is stored, and the step can be run alone."""
        arguments.arity(fn, "step", 1, form="fn(context)")
        common = self._common(use, save_as, label, fn)
        if not arguments.flag(asset, "asset"):
            return self._with_step(kinds.Call(fn=fn, **common))
        name = common["save_as"] or re.sub(r"\W+", "_", common["label"].lower())
        return self._with_step(kinds.StoredCall(fn=fn, name=name, **common))

    def sink(
        self, fn: StepFunction, use: str | None = None, save_as: str | None = None, label: str | None = None
    ) -> Self:
        """Call `fn(context)` for its side effect, once for each version of a file, and never in a preview.

        After the last write, it waits until the outputs are visible. The current value passes on.
        """
        arguments.arity(fn, "sink", 1, form="fn(context)")
        return self._with_step(kinds.Sink(fn=fn, **self._common(use, save_as, label, fn)))

    def collect(
        self,
        extensions: str | Collection[str],
        root: PathLike | None = None,
        recursive: bool = False,
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
    ) -> Self:
        """Gather the files of `root`, or of the source folder, into a `Batch`."""
        step = kinds.Collect(
            extensions=arguments.extensions(extensions),
            root=None if root is None else arguments.path_text(root, "root"),
            recursive=arguments.flag(recursive, "recursive"),
            **self._common(use, save_as, label, "Collect Files"),
        )
        return self._with_step(step)

    def map(
        self,
        fn: Callable[..., object],
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
        *,
        max_parallel: int = 1,
        cache: bool = False,
    ) -> Self:
        """Call `fn(item)` or `fn(context, item)` on each item. `cache=True` skips unchanged files."""
        takes_context = arguments.arity(fn, "map", 1, 2, form="fn(item) or fn(context, item)") == 2
        require(not (cache and takes_context), "cache=True needs fn(item): a context can hide other inputs.")
        step = kinds.Map(
            fn=fn,
            takes_context=takes_context,
            max_parallel=arguments.count(max_parallel, "max_parallel"),
            cache=arguments.flag(cache, "cache"),
            **self._common(use, save_as, label, fn),
        )
        return self._with_step(step)

    step_each = map

    def incremental(
        self,
        fn: Callable[..., object],
        key: str | Collection[str],
        chunk_size: int = 1000,
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
    ) -> Self:
        """Call `fn(frame)` on only the rows that are new or changed by `key`, and give the whole result."""
        arguments.arity(fn, "incremental", 1, form="fn(frame)")
        columns = arguments.key(key)
        size = arguments.count(chunk_size, "chunk_size")
        common = self._common(use, save_as, label, fn)
        return self._with_step(kinds.Incremental(fn=fn, key=columns, chunk_size=size, **common))

    def read(self, *, save_as: str | None = None, label: str | None = None, **options: Any) -> Self:
        """Read the source file with `helpers.read_file`, which takes the options.

        `layouts` is the name of a TOML file in the workspace's `config` folder.
        """
        from data_engine.reading import read_file
        from data_engine.reading.options import checked_options, checked_values

        known = list(inspect.signature(read_file).parameters)[1:]
        for option in options:
            arguments.choice(option, "An option of read()", known)
        if options.get("columns") is not None:
            require(isinstance(options["columns"], Mapping), "columns must map names to Polars types.")
            options["columns"] = arguments.columns(options["columns"])
        if (layouts := options.pop("layouts", None)) is not None:
            layouts = f"config/{arguments.relative_path(layouts, 'layouts').removesuffix('.toml')}.toml"
        try:
            # A layout may complete the options, as by declaring the columns that they have aliases for.
            check = checked_values if layouts else checked_options
            check({name: value for name, value in options.items() if name != "on_reject"})
        except (TypeError, ValueError) as error:
            raise FlowValidationError(str(error)) from None
        common = self._common(None, save_as, label, "Read")
        return self._with_step(kinds.Read(options=options, layouts=layouts, **common))

    def load(self, name: str, save_as: str | None = None, label: str | None = None) -> Self:
        """Another flow's output, as a `LazyFrame`. The name is `[workspace/]flow[/output]`."""
        target = arguments.relative_path(expand(arguments.path_text(name, "name")), "name")
        common = self._common(None, save_as, label, f"Load {target}")
        return self._with_step(kinds.Load(target=target, **common))

    def expect(
        self,
        columns: Mapping[str, Any] | Collection[str] | None = None,
        not_null: str | Collection[str] = (),
        unique: str | Collection[str | Collection[str]] = (),
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
        *,
        max_rejects: int = 0,
    ) -> Self:
        """Stop unless the frame keeps this contract. A tuple in `unique` is a key of several columns."""
        keys = unique if isinstance(unique, Collection) and not isinstance(unique, str) else [unique]
        step = kinds.Expect(
            columns={} if columns is None else arguments.columns(columns),
            not_null=arguments.texts(not_null, "not_null"),
            unique=tuple(arguments.texts(key, "unique") for key in keys),
            max_rejects=arguments.count(max_rejects, "max_rejects", least=0),
            **self._common(use, save_as, label, "Expect"),
        )
        require(step.columns or step.not_null or step.unique, "expect() needs columns, not_null or unique.")
        return self._with_step(step)

    def check(
        self, fn: StepFunction, use: str | None = None, save_as: str | None = None, label: str | None = None
    ) -> Self:
        """Stop if `fn(context)` raises or returns `False`."""
        arguments.arity(fn, "check", 1, form="fn(context)")
        return self._with_step(kinds.Check(fn=fn, **self._common(use, save_as, label, fn)))

    def write_parquet(
        self,
        name: str | None = None,
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
    ) -> Self:
        """Write the frame into the mirror once all steps have succeeded. A name makes it its own asset."""
        output = kinds.MAIN if name is None else arguments.relative_path(name, "name")
        common = self._common(use, save_as, label, f"Write {output or 'Parquet'}")
        return self._with_step(kinds.WriteParquet(name=output, **common))

    def write_excel(
        self,
        name: str | None = None,
        sheets: Mapping[str, str] | None = None,
        template: PathLike | None = None,
        by: str | None = None,
        *,
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
    ) -> Self:
        """Write a workbook into the mirror, or one for each value of the column `by`.

        `sheets` maps sheets, or the tables of a file in `templates/`, to the names of saved values.
        """
        for sheet, saved in (sheets := arguments.sheets(sheets)).items():
            self._require_saved(saved, f"sheets[{sheet!r}]")
        output = kinds.MAIN if name is None else arguments.relative_path(name, "name")
        step = kinds.WriteExcel(
            name=re.sub(r"(?<=[^/])\.xls[xm]$", "", output),
            sheets=sheets,
            template=None if template is None else arguments.relative_path(template, "template"),
            by=arguments.optional_text(by, "by"),
            **self._common(use, save_as, label, f"Write {output or 'Excel'}"),
        )
        return self._with_step(step)

    def write_table(
        self,
        database: PathLike | DltDestination,
        table: str,
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
        *,
        key: str | Collection[str] | None = None,
        order_by: str | Collection[str] | None = None,
        replace_by: str | Collection[str] | None = None,
    ) -> Self:
        """Replace this file's rows in a table (all rows, in a batch), once all steps have succeeded.

        `database` is a DuckDB file, a URL, or a dlt destination.
        """
        name = expand(arguments.text(table, "table"))
        require(
            re.fullmatch(r"[^.]+(\.[^.]+)?", name), f'table must be "table" or "schema.table", not {name!r}.'
        )
        options = {"destination": database} if isinstance(database, DltDestination) else {}
        written = url_of(options["destination"]) if options else arguments.path_text(database, "database")
        if not is_url(written) and not written.startswith("${"):
            refuse_login(written)
            written = arguments.relative_path(written, "database")
        step = kinds.WriteTable(
            name=name,
            database=written,
            storage_options=options,
            **arguments.rule(key, order_by, replace_by),
            **self._common(use, save_as, label, f"Write {name}"),
        )
        return self._with_step(step)

    def write_delta(
        self,
        location: PathLike,
        storage_options: Mapping[str, Any] | None = None,
        use: str | None = None,
        save_as: str | None = None,
        label: str | None = None,
        *,
        key: str | Collection[str] | None = None,
        order_by: str | Collection[str] | None = None,
        replace_by: str | Collection[str] | None = None,
    ) -> Self:
        """As `write_table`, in a local or remote Delta table."""
        written = arguments.path_text(location, "location")
        # Variables are expanded only if the name needs them, so that a test can do without their secrets.
        plain = re.fullmatch(r"[^?]*/(\w[\w.-]*)/?", written)
        name = plain[1] if plain else Address.resolve(written, Path.cwd()).name
        step = kinds.WriteTable(
            name=name,
            database=written,
            is_delta=True,
            storage_options=arguments.options(storage_options),
            **arguments.rule(key, order_by, replace_by),
            **self._common(use, save_as, label, f"Write {name}"),
        )
        return self._with_step(step)

    def _with(self, **changes: Any) -> Self:
        """A changed copy. It is no longer what its module built, so it loses the code version."""
        return replace(self, origin=replace(self.origin, version=None), **changes)

    def _with_step(self, step: Step) -> Self:
        if isinstance(step, kinds.Output):
            require(
                step.name not in self.outputs,
                f"Two outputs are named {step.name or self.short_name!r}. Give one another name.",
            )
        return self._with(steps=(*self.steps, step))

    def _common(self, use: object, save_as: object, label: object, default: object) -> dict[str, Any]:
        """Check the arguments that every step takes. `default` is a label, or a function to name it after."""
        use, save_as = arguments.optional_text(use, "use"), arguments.optional_text(save_as, "save_as")
        require(save_as != "current", '"current" is always the last value. Choose another name for save_as.')
        self._require_saved(use)
        if label is None:
            label = default if isinstance(default, str) else arguments.title_of(default)
        return {
            "use": None if use == "current" else use,
            "save_as": save_as,
            "label": arguments.text(label, "label"),
        }
