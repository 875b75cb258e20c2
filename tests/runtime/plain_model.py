"""The manual's rules for which rows count, written plainly and with none of the product's code."""

import re
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Delivery:
    """What a person has put in one file."""

    ids: list
    n: object
    """A value that no other delivery has. It is text in a file whose type has drifted."""
    time: float
    """The modified time with which the bytes arrived."""
    fault: str = ""
    """`a bad row`, which is rejected; or `only bad rows` or `no id`, which fail the file."""
    earlier: list = field(default_factory=list)
    """The values of `n` that the file has had before."""
    must_show: object = None
    """Its last good `n`, if it has failed since that was seen to count."""
    settings: tuple = ()
    """For a file that is gone and kept, the config, lookup and code with which it last ran."""

    @property
    def fails(self):
        return self.fault in ("only bad rows", "no id")

    @property
    def is_text(self):
        return isinstance(self.n, str)

    @property
    def text(self):
        ids = {"a bad row": [self.ids[0], "oops", *self.ids[1:]], "only bad rows": ["oops"]}
        rows = [f"{one},{self.n}\n" for one in ids.get(self.fault, self.ids)]
        return "".join(["number,n\n" if self.fault == "no id" else "id,n\n", *rows])


def fields(name):
    who, version = re.fullmatch(r"(?:.*/)?(.*)_(\d+)(?:~\d+)?\.csv", name).groups()
    return who, int(version)


def lateness(name, time, has_pattern):
    """Number fields decide first, then the time, and then the name as people count."""
    words = [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name.removesuffix(".csv"))]
    return fields(name)[1] if has_pattern else 0, time, words


def groups(deliveries, latest_by):
    """The names of the files that replace each other, the latest first."""
    found = defaultdict(list)
    for name in sorted(deliveries, key=lambda name: lateness(name, deliveries[name].time, latest_by)):
        found[fields(name)[0] if latest_by else name].insert(0, name)
    return list(found.values())


def counting(deliveries, latest_by):
    """The names of the files whose present rows count."""
    good = [[name for name in group if not deliveries[name].fails] for group in groups(deliveries, latest_by)]
    votes = [deliveries[group[0]].is_text for group in good if group]
    is_text = votes.count(True) > votes.count(False)
    fitting = ([name for name in group if deliveries[name].is_text == is_text] for group in good)
    return [group[0] for group in fitting if group]


def one_for_each_key(rows_by_name, times, has_pattern):
    """Rows start with their key. The latest file that has a key gives its row."""
    winners = {}
    for name in sorted(rows_by_name, key=lambda name: lateness(name, times[name], has_pattern)):
        winners |= {row[0]: (*row, name) for row in rows_by_name[name]}
    return list(winners.values())
