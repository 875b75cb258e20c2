"""A history in which the flow is closed now and then, and people approve and reject what is held."""

import re
from collections import defaultdict

from tests.runtime.history import ANCHOR, NAMES, History


def dated(name):
    """The number in a name becomes a year, which is the flow's period."""
    return re.sub(r"_(\d+)", lambda number: f"_{2000 + int(number[1])}", name)


class ClosingHistory(History):
    names, anchor = tuple(map(dated, NAMES)), dated(ANCHOR)
    closed_year = closed_rows = None

    def adjust_the_flow(self):
        self.flow.is_batch = self.flow.by_hand = False
        self.flow.has_pattern, self.flow.version_format = True, "%Y"

    def choices(self):
        return [*super().choices(), *[self.spend_a_while_closed] * 10]

    def spend_a_while_closed(self):
        """Afterwards all is approved, and the outputs must be those of the rules again."""
        self.settle()
        self.log.append(year := self.random.choice([2001, 2002, 2010]))
        self.decide("close", str(year))
        self.closed_year, self.repeats = year, self.repeats + 1
        self.closed_rows = self.rows_that_are_closed()
        choices = [
            *[self.write, self.write, self.delete, self.rename, self.approve, self.reject, self.settle] * 2,
            *(self.crash, self.write_a_bad_file, self.write_text_among_numbers, self.forget, self.run_once),
            *(self.edit_the_lookup, self.edit_the_code, self.rename_the_module, self.rename_the_table),
            *(self.wipe, self.lose_the_ledger, self.damage_an_output),
        ]
        pasts = defaultdict(list)
        for move in [*self.random.choices(choices, k=6), self.settle]:
            for path in self.files():
                pasts[path] += self.past_of(path)
            self.log.append(f"  {move.__name__}")
            move()
        self.closed_year, self.restorable = None, {}
        for path in self.files():  # While a deletion waits for approval, a new file of that name is an edit.
            self.delivery(path).earlier = [*self.delivery(path).earlier, *pasts[path]]
        for delivery in self.by_inode.values():
            delivery.must_show = None
        if reopens_first := self.random.random() < 0.5:
            self.decide("reopen", "2000")
        for _ in range(8):
            self.driver.sync(self.name, **self.occasion)
            if not (waiting := self.in_state("held", "rejected")):
                break
            self.decide("approve", *waiting)
        if not reopens_first:
            if not self.flow.drifts:  # A closed file cannot be outvoted.
                self.check_against_the_model()
            self.decide("reopen", "2000")
        self.settle()

    def approve(self):
        self.settle()
        if waiting := self.in_state("held", "rejected"):
            self.log.append(name := self.random.choice(waiting))
            self.decide("approve", name)
            self.closed_rows = self.rows_that_are_closed()

    def reject(self):
        self.settle()
        if waiting := self.in_state("held", *self.random.choice([(), ("done",)])):
            self.log.append(name := self.random.choice(waiting))
            self.decide("reject", name)
            self.settle()

    def settle(self, *, with_no_step=False):
        if self.closed_year is None:
            return super().settle(with_no_step=with_no_step)
        self.driver.sync(self.name, **self.occasion)
        assert not (self.site.calls() and with_no_step), "a step ran although no result could change"
        self.faults, self.unsettled = 0, set()
        assert self.rows_that_are_closed() == self.closed_rows
        assert not self.in_state("pending", "settling", "running"), self.driver.reasons(self.name)
        return self.note_what_is_visible()

    def decide(self, *arguments):
        return self.driver.decide(*arguments, flow=self.name)

    def in_state(self, *states):
        return sorted(key for key, state in self.driver.states(self.name).items() if state in states)

    def rows_that_are_closed(self):
        def is_closed(name):
            return int(re.search(r"_(\d{4})", name)[1]) <= self.closed_year

        in_mirror = {name: rows for name, rows in self.mirror(self.site).items() if is_closed(name)}
        return in_mirror, [row for row in self.table(self.site, "source_file") if is_closed(row[-1])]
