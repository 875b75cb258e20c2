"""A random flow, and a random history of all that can happen to it. `settle` checks the promise."""

import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import polars as pl

from data_engine import FlowExecutionError
from data_engine.errors import UnavailableError
from tests.runtime import plain_model
from tests.runtime.plain_model import Delivery
from tests.support.direct import Direct, crash_at
from tests.support.site import Site

NAMES = ["a_1.csv", "a_2.csv", "a_10.csv", "b_1.csv", "c, d_1.csv", "sub/a_1.csv", "sub/b_3.csv"]
ANCHOR = "anchor_1.csv"
"""Never deleted, as an empty folder would rightly be doubted."""
COLUMNS = ["id", "n", "offset", "rate", "edition"]
CODE = """
OPTIONS = {"columns": {"id": pl.Int64}, "max_rejects": 1}

def noted(context):
    note("ran")
    return context.current

def read_one(file):
    return helpers.read_file(file.path, **OPTIONS).with_columns(file=pl.lit(file.name))

def stack(context):
    return pl.concat(context.current)

def add_settings(context):
    offset = context.config.require("rates")["offset"]
    return context.current.with_columns(offset=pl.lit(offset), rate=pl.lit(rate()), edition=pl.lit(EDITION))

def by_hand(context):
    context.current.write_parquet(context.mirror.namespaced_file("copy.parquet"))
    return context.current

def maybe_fail(context):
    if (PROJECT / "faulty").exists():
        raise OSError("the network blinked")
    return context.current

def send(context):
    with open(PROJECT / "sent.log", "a") as log:
        print(context.current["n"][0], file=log)
"""
LOOKUPS = [
    "def rate(): return pl.read_csv(PROJECT / 'rate.csv').item()",
    "RATE = helpers.read_file(PROJECT / 'rate.csv').item()\ndef rate(): return RATE",
    "import functools\n@functools.cache\ndef rate(): return pl.read_csv(PROJECT / 'rate.csv').item()",
]


class RandomFlow:
    def __init__(self, seed, random, *, may_wait_for_a_clock):
        def sometimes(chance):
            return random.random() < chance

        self.on_delete = ("set_aside", "remove", "keep")[seed % 3]
        self.keeps, self.is_batch = self.on_delete == "keep", sometimes(0.2)
        self.latest_by = sometimes(0.4) and (self.is_batch or not self.keeps)
        self.archive = sometimes(0.3) and not (self.keeps or self.is_batch)
        self.key = sometimes(0.4) and not self.is_batch
        self.drifts = sometimes(0.4) and not (self.keeps or self.is_batch)
        # Hand-written outputs follow a deletion only where that is asked for, and have no vote on types.
        self.by_hand = sometimes(0.3) and self.on_delete != "set_aside" and not (self.is_batch or self.drifts)
        self.sends = sometimes(0.5) and not self.is_batch
        self.is_scheduled = sometimes(0.2) and may_wait_for_a_clock
        self.lookup, self.workers, self.fails_late = (
            random.choice(LOOKUPS),
            random.choice([1, 2]),
            sometimes(0.5),
        )
        self.interval, self.table, self.edition = 1, "docs", 0
        self.keeps_history = seed % 2 == 1
        self.has_pattern, self.version_format = self.latest_by, "d"

    @property
    def code(self):
        return f"EDITION = {self.edition}\n{self.lookup}\n{CODE}"

    @property
    def chain(self):
        watch = [
            f"source='../../inbox', settle=0, interval='{self.interval}h'",
            "mode='schedule', skip_unchanged=True" if self.is_scheduled else "mode='poll'",
            f"on_delete={self.on_delete!r}",
            "run_as='batch'" if self.is_batch else f"max_parallel={self.workers}",
            f"pattern='{{who}}_{{version:{self.version_format}}}.csv'" * self.has_pattern,
            "latest_by='who'" * self.latest_by,
            "archive='../../archive'" * self.archive,
        ]
        steps = [
            f"Flow(group='Docs').watch({', '.join(filter(None, watch))}).mirror(root='../../out/docs')",
            ".keep_history('1y')" * self.keeps_history,
            ".collect('csv', recursive=True).map(read_one).step(stack)"
            if self.is_batch
            else ".read(**OPTIONS)",
            ".step(noted).step(add_settings)",
            ".step(by_hand)" * self.by_hand,
            ".step(maybe_fail)" * (not self.fails_late),
            f".write_parquet().write_table('db.duckdb', {self.table!r}, key={'id' if self.key else None!r})",
            ".step(maybe_fail)" * self.fails_late,
            ".sink(send)" * self.sends,
        ]
        return "".join(steps)


class History:
    names, anchor = NAMES, ANCHOR

    def __init__(self, site, driver, seed):
        self.site, self.driver, self.random = site, driver, random.Random(seed)
        self.flow = RandomFlow(seed, self.random, may_wait_for_a_clock=isinstance(driver, Direct))
        self.adjust_the_flow()
        self.visible_at, self.deleted_unseen = {}, {}
        self.occasion = {"kind": "clock"} if self.flow.is_scheduled else {}
        self.name, self.clock, self.faults, self.log = "docs", 0, 0, [self.flow.chain, self.flow.lookup]
        self.by_inode, self.kept, self.restorable, self.unsettled = {}, {}, {}, set()
        self.versions, self.repeats = Counter(), 0
        """How many file versions have had each `n`, and how often any sink may rightly have been repeated."""
        self.times, self.counting, self.depends_on_the_past = {}, [], False
        self.edit_the_config()
        self.edit_the_lookup()
        self.edit_the_code()
        self.write(self.anchor)

    def adjust_the_flow(self):
        pass

    def play(self, moves):
        for move in [*self.random.choices(self.choices(), k=moves), self.compare_with_a_new_project]:
            self.log.append(move.__name__)
            move()

    def choices(self):
        return [
            *[self.write] * 6,
            *[self.rename, self.delete, self.crash, self.settle] * 3,
            *[self.write_a_bad_file, self.write_text_among_numbers, self.touch, self.restore] * 2,
            *(self.move_by_copying, self.save_again, self.forget, self.fail_once, self.run_once),
            *(self.edit_the_config, self.edit_the_lookup, self.edit_the_code, self.edit_the_interval),
            *(self.rename_the_module, self.rename_the_table, self.wipe, self.delete_a_run),
            *(self.lose_the_ledger, self.lose_the_store, self.damage_an_output, self.run_a_second_project),
        ]

    # What people do to the files

    def files(self):
        folders = (self.site.inbox, self.site.root / "archive")
        return {
            path: path.relative_to(top).as_posix() for top in folders for path in sorted(top.rglob("*.csv"))
        }

    def delivery(self, path):
        return self.by_inode[path.stat().st_ino]

    def pick(self):
        files = [path for path in self.files() if path.name != self.anchor]
        self.log.append(path := self.random.choice(files) if files else None)
        return path

    def free_path(self, name=None):
        names = [name for name in self.names if name not in self.kept] or [f"new{self.clock}_1.csv"]
        self.log.append(name := name or self.random.choice(names))
        self.restorable.pop(name, None)
        (path := self.site.inbox / name).parent.mkdir(exist_ok=True)
        return path

    def calm(self, *paths):
        """With "keep", a file that is both renamed and edited between two looks is rightly taken for two."""
        if self.flow.keeps and not self.unsettled.isdisjoint(paths):
            self.settle()
        self.unsettled.update(paths)

    def write(self, name=None, *, fault=None, is_text=False):
        self.calm(path := self.free_path(name))
        self.clock += 1
        n, ids = f"t{self.clock}" if is_text else 1000 + self.clock, self.random.sample(range(3), 2)
        fault = fault or self.random.choice(["", "", "", "a bad row"])
        new = Delivery(ids[: self.random.randint(1, 2)], n, self.some_time(), fault)
        new.earlier = self.deleted_unseen.get(
            path, []
        )  # Deleted and written between two looks, it is an edit.
        if path.exists():
            old = self.delivery(path)
            new.earlier = [*old.earlier, old.n]
            if new.fails and not (self.flow.latest_by or self.flow.drifts):
                new.must_show = old.must_show if old.fails else old.n
        path.write_text(new.text)
        os.utime(path, (new.time, new.time))
        self.by_inode[path.stat().st_ino], self.times[n] = new, new.time
        self.versions[str(n)] += 1

    def some_time(self):
        self.clock += 1
        return 1_700_000_000 + self.random.randrange(100) * 1000 + self.clock

    def write_a_bad_file(self):
        if not self.flow.is_batch:  # It would fail the whole batch.
            self.settle()
            self.write(fault=self.random.choice(["only bad rows", "no id"]))

    def write_text_among_numbers(self):
        if self.flow.drifts:
            self.write(is_text=True)

    def touch(self):
        self.settle()
        if path := self.pick():
            os.utime(path, (moment := self.some_time(), moment))
            self.settle(with_no_step=True)

    def save_again(self):
        """Other bytes and a later date, but the same rows."""
        self.settle()
        if (path := self.pick()) and self.files()[path] in self.counting and not self.flow.is_batch:
            path.write_bytes(path.read_bytes() + b"\n")
            self.versions[str(self.delivery(path).n)] += 1
            self.settle()

    def rename(self):
        old, new = self.pick(), self.free_path()
        if old and old != new:
            moved = self.delivery(old)
            if (
                old in self.unsettled
            ):  # Edited and renamed between two looks, it is rightly taken for a new file.
                moved.must_show = None
            self.calm(old, new)
            # Moved over another file, a file that fails may show what either has had before.
            if new.exists():
                moved.earlier, moved.must_show = [*moved.earlier, *self.past_of(new)], None
            old.replace(new)

    def past_of(self, path):
        return [*self.delivery(path).earlier, self.delivery(path).n]

    def move_by_copying(self):
        self.settle()
        old, new = self.pick(), self.free_path()
        is_dropped_again = (
            self.flow.archive and old and old.name.split("~")[0].removesuffix(".csv") == new.stem
        )
        if (
            old and not new.exists() and not self.delivery(old).fails and not is_dropped_again
        ):  # That is held.
            os.utime(old, (moment := self.delivery(old).time, moment))
            shutil.copy2(old, new)
            self.by_inode[new.stat().st_ino] = copy = replace(self.delivery(old), earlier=[])
            self.versions[str(copy.n)] += 1
            inode = old.stat().st_ino
            self.settle()
            next(path for path in self.files() if path.stat().st_ino == inode).unlink()
            self.settle()

    def delete(self):
        is_seen = self.flow.keeps or self.random.random() < 0.5
        if is_seen:
            self.settle()
        if not (path := self.pick()):
            return
        name, gone = self.files()[path], replace(self.delivery(path), settings=self.settings)
        if self.flow.keeps and gone.fails:  # What is kept of it is its last good rows, if it has any.
            return
        self.deleted_unseen[path] = [] if is_seen else self.past_of(path)
        path.unlink()
        if self.flow.keeps:
            self.kept[name] = gone
        elif is_seen and name in self.counting and self.flow.on_delete == "set_aside":
            self.restorable[name] = gone
        if is_seen:
            self.settle()

    # What people do to the flow

    @property
    def settings(self):
        return self.offset, self.rate, self.flow.edition

    def edit_the_config(self):
        self.offset = self.random.randrange(3)
        self.site.write("config/rates.toml", f"offset = {self.offset}")

    def edit_the_lookup(self):
        self.rate = self.random.randrange(3)
        (self.site.root / "rate.csv").write_text(f"rate\n{self.rate}\n")

    def edit_the_code(self):
        self.flow.edition += 1
        self.save_the_module()

    def edit_the_interval(self):
        self.settle()
        self.flow.interval += 1
        self.save_the_module()
        self.settle(with_no_step=True)

    def rename_the_table(self):
        self.settle()
        self.flow.table = self.random.choice(["docs", "other"])
        self.save_the_module()
        self.settle(with_no_step=True)

    def save_the_module(self):
        self.site.flow(self.flow.chain, self.flow.code, self.name)
        self.site.reload()

    def rename_the_module(self):
        modules, self.clock = self.site.workspace / "flow_modules", self.clock + 1
        (modules / f"{self.name}.py").rename(modules / f"docs{self.clock}.py")
        self.name = f"docs{self.clock}"
        self.site.reload()

    def restore(self):
        if self.restorable and not (self.flow.is_batch or self.flow.drifts):
            self.log.append(name := self.random.choice(sorted(self.restorable)))
            self.kept[name] = self.restorable.pop(name)
            self.driver.restore(name, flow=self.name)

    def forget(self):
        self.settle()
        orphans = self.random.random() < 0.5
        self.driver.forget(flow=self.name, orphans=orphans)
        self.restorable, self.kept = {}, {} if orphans else self.kept

    def run_once(self):
        self.repeats += 1
        with suppress(FlowExecutionError):
            self.site.load(self.name).run_once()

    # What else can happen

    def crash(self):
        self.log.append(step := self.random.randrange(30))
        if self.count_fault():
            self.repeats += 1
            with crash_at(step):
                self.driver.tick(self.name, **self.occasion)

    def fail_once(self):
        if self.count_fault():
            (self.site.root / "faulty").touch()
            self.driver.tick(self.name, **self.occasion)
            (self.site.root / "faulty").unlink()

    def count_fault(self):
        """After three faults in a row, a file rightly rests as failed."""
        self.faults += 1
        return self.faults <= 3

    def wipe(self):
        self.driver.wipe(self.name)

    def delete_a_run(self):
        self.driver.delete_oldest_run()

    def lose_the_ledger(self):
        self.repeats += bool(self.faults)
        for file in (self.site.root / "workspaces/.state").glob("ledger.sqlite*"):
            file.unlink()

    def lose_the_store(self):
        """What only the store had cannot be made again: a deleted file's rows, unless an output shows them."""
        if not (self.kept and (self.flow.is_batch or self.flow.latest_by)):
            self.settle()
            shutil.rmtree(self.site.root / "workspaces/.state/store")
            self.restorable, self.visible_at = {}, {}
            self.settle()

    def damage_an_output(self):
        outputs = [*sorted(self.site.out.rglob("*.parquet")), self.site.workspace / "databases/db.duckdb"]
        self.log.append(output := self.random.choice([one for one in outputs if one.name != "copy.parquet"]))
        output.unlink(missing_ok=True)

    def run_a_second_project(self):
        """It has a flow of the same name, with other files. It writes to this database, or to this very table."""
        self.settle()
        second, database = self.new_site("rival"), self.site.workspace / "databases/db.duckdb"
        self.log.append(table := self.random.choice([self.flow.table, f"theirs{self.clock}"]))
        (second.workspace / "databases").symlink_to(database.parent)
        second.flow(f"inbox().read().write_table('db.duckdb', {table!r})", name=self.name)
        self.clock += 1
        second.drop("a_1.csv", id=[0], n=[-self.clock])
        if self.counting or table != self.flow.table:
            (driver := Direct(second)).sync(self.name)
            with suppress(UnavailableError):
                driver.forget(flow=self.name, orphans=True)
            self.settle(with_no_step=True)

    # The promise

    def settle(self, *, with_no_step=False):
        contents = Counter(path.read_text() for path in self.files())
        self.driver.sync(self.name, **self.occasion)
        assert not (self.site.calls() and with_no_step), "a step ran although no result could change"
        self.faults, self.unsettled, self.deleted_unseen = 0, set(), {}
        assert Counter(path.read_text() for path in self.files()) == contents
        self.check_against_the_model()
        self.driver.sync(self.name, **self.occasion)
        assert self.site.calls() == []
        self.note_what_is_visible()

    def note_what_is_visible(self):
        if self.flow.keeps_history:
            self.visible_at[datetime.now()] = self.flow.table, self.table(self.site, *self.file_column)

    @property
    def file_column(self):
        return ["file" if self.flow.is_batch else "source_file"]

    def check_the_past(self):
        flow = self.site.load(self.name)
        for moment, (table, rows) in self.visible_at.items():
            then = flow.output(table, as_of=moment).cast({"n": pl.String}).select(*COLUMNS, *self.file_column)
            assert sorted(then.collect().rows()) == rows, moment

    def check_against_the_model(self):
        flow, states = self.flow, self.driver.states(self.name)
        # A file that is still in the inbox has failed, and may have the name of one in the archive.
        waiting = {path for path in self.files() if flow.archive and path.is_relative_to(self.site.inbox)}
        listed = {
            name.replace(".csv", "~99.csv") if path in waiting else name: self.delivery(path)
            for path, name in self.files().items()
        }
        every = listed | self.kept
        self.counting = plain_model.counting(every, flow.latest_by)
        expected = {name: self.rows_of(every[name]) for name in self.counting}
        if flow.is_batch:
            assert states[""] == "done"
            rows = sorted((*row, name.rpartition("/")[2]) for name in expected for row in expected[name])
            assert self.mirror(self.site, ["file"]) == {"docs.csv": rows}
            assert self.table(self.site, "file") == rows
        else:
            self.check_states(states, listed)
            last_good = self.last_good_rows(every)
            assert self.mirror(self.site) == expected | last_good
            self.check_the_table(expected | last_good, every)
            self.check_the_sinks(every)
        self.depends_on_the_past = bool(self.kept or waiting or (not flow.is_batch and last_good))

    def compare_with_a_new_project(self):
        """Only what is kept of a deleted or a failed file may differ from a run from scratch."""
        self.settle()
        self.check_the_past()
        if not self.depends_on_the_past:
            second = self.from_scratch()
            assert (self.mirror(second), self.table(second)) == (
                self.mirror(self.site),
                self.table(self.site),
            )

    def rows_of(self, delivery):
        settings = self.settings if self.flow.is_batch else delivery.settings or self.settings
        return sorted((one, str(delivery.n), *settings) for one in delivery.ids)

    def check_states(self, states, listed):
        assert set(states.values()) <= {"done", "archived", "superseded", "removed", "orphaned", "failed"}, (
            states
        )
        has_rows = {name for name, state in states.items() if state in ("done", "archived", "orphaned")}
        assert has_rows == set(self.counting), states
        for name, delivery in listed.items() if not (self.flow.latest_by or self.flow.archive) else ():
            assert (states[name] == "failed") == (name not in self.counting), (delivery, states)

    def last_good_rows(self, every):
        """A file that fails keeps rows of earlier bytes or code, unless another counts in its place."""
        shown, found = self.mirror(self.site), {}
        for group in plain_model.groups(every, self.flow.latest_by):
            for name in group if set(group).isdisjoint(self.counting) else ():
                n = shown[name][0][1] if name in shown else None
                assert n in (None, *map(str, [*every[name].earlier, every[name].n])), (name, shown)
                assert every[name].must_show is None or n == str(every[name].must_show), (name, shown)
                found |= {name: shown[name]} if n else {}
        return found

    def check_the_table(self, rows_by_name, every):
        rows = [(*row, name) for name, some in rows_by_name.items() for row in some]
        if self.flow.key:
            times = {str(n): time for n, time in self.times.items()}
            by_name = {name: times[some[0][1]] for name, some in rows_by_name.items()}
            rows = plain_model.one_for_each_key(rows_by_name, by_name, self.flow.has_pattern)
        assert self.table(self.site, "source_file") == sorted(rows)

    def check_the_sinks(self, every):
        log = self.site.root / "sent.log"
        sent = Counter(log.read_text().split() if log.exists() else ())
        for name in self.counting if self.flow.sends else ():
            assert sent[str(every[name].n)], f"{name} counts, and its sink has not run"
        for n, times in sent.items():
            assert times <= self.versions[n] * (1 + self.repeats), f"the sink ran {times} times for {n}"

    def from_scratch(self):
        """A new project with the same files, dated as they arrived, after one run."""
        second = self.new_site("second")
        for path in self.files():
            (copy := second.root / path.relative_to(self.site.root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
            os.utime(copy, (moment := self.delivery(path).time, moment))
        shutil.copy(self.site.root / "rate.csv", second.root)
        second.write("config/rates.toml", f"offset = {self.offset}")
        second.flow(self.flow.chain, self.flow.code, self.name)
        Direct(second).sync(self.name, **self.occasion)
        return second

    def new_site(self, name):
        shutil.rmtree(root := self.site.root / name, ignore_errors=True)
        root.mkdir()
        return Site(root)

    def mirror(self, site, more=()):
        """By source file, the rows of each Parquet output. A hand-written copy must agree with it."""
        root, declared, by_hand = site.out / "docs", {}, {}
        for path in root.rglob("*.parquet"):
            rows = pl.read_parquet(path.read_bytes()).cast({"n": pl.String}).select(*COLUMNS, *more).rows()
            name = path.relative_to(root).as_posix().removesuffix(".parquet").replace(self.name, "docs")
            (by_hand if path.stem == "copy" else declared)[f"{name.removesuffix('/copy')}.csv"] = sorted(rows)
        if self.flow.is_batch and self.name != "docs":  # The file is named after the flow.
            assert len(declared) == 1 == len(list(root.iterdir()))
        assert by_hand == (declared if self.flow.by_hand else {})
        return declared

    def table(self, site, *more):
        columns = ", ".join(
            "CAST(n AS VARCHAR)" if name == "n" else f'"{name}"' for name in (*COLUMNS, *more)
        )
        return sorted(site.sql(f"SELECT {columns} FROM {self.flow.table}"))
