"""A new kind of source or destination is one file and one entry in a table."""

from data_engine import destinations, sources
from tests.support.direct import Direct
from tests.toys.destination import DATABASES, ToyDestination
from tests.toys.source import FOLDERS, ToySource


def test_a_toy_source_and_a_toy_destination_run_a_flow(files, monkeypatch):
    monkeypatch.setitem(sources.KINDS, "toy", ToySource)
    monkeypatch.setitem(destinations.KINDS, "toy", ToyDestination)
    files.flow(
        "Flow(group='D').watch(mode='poll', source='toy://inbox', interval='1s', settle=0)"
        ".read().write_table('toy://warehouse', 't')"
    )

    def rows():
        return sorted(row[:2] for _, frame in DATABASES["warehouse"].values() for row in frame.rows())

    FOLDERS["inbox"] |= {"a.csv": b"n\n1\n", "b.csv": b"n\n2\n", "c.csv": b"n\n3\n"}
    (direct := Direct(files)).sync()
    assert rows() == [(1, "a.csv"), (2, "b.csv"), (3, "c.csv")]
    FOLDERS["inbox"] = {"a.csv": b"n\n4\n", "renamed.csv": b"n\n2\n"}
    direct.sync()
    assert rows() == [(2, "renamed.csv"), (4, "a.csv")]
    direct.restore()
    assert rows() == [(2, "renamed.csv"), (3, "c.csv"), (4, "a.csv")]
