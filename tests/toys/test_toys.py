"""A new kind of source or destination is one file, and one entry in a table or in a package's metadata."""

import shutil
import sys
import tomllib
from pathlib import Path

from data_engine import sources
from tests.support.direct import Direct
from tests.test_docs import examples
from tests.toys.source import FOLDERS, ToySource


def test_a_toy_source_and_a_toy_destination_run_a_flow(files, monkeypatch):
    monkeypatch.setitem(sources.KINDS, "toy", ToySource)
    (package := files.root / "site-packages" / "toy_destination-1.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-destination\nVersion: 1.0\n")
    [(group, names)] = tomllib.loads(*examples("docs/architecture.md", "toml"))["project"][
        "entry-points"
    ].items()
    [scheme] = names
    (package / "entry_points.txt").write_text(f"[{group}]\n{scheme} = toy_destination:ToyDestination\n")
    shutil.copy(Path(__file__).with_name("destination.py"), package.with_name("toy_destination.py"))
    monkeypatch.syspath_prepend(package.parent)
    files.flow(
        "Flow(group='D').watch(mode='poll', source='toy://inbox', interval='1s', settle=0)"
        f".read().write_table('{scheme}://warehouse', 't')"
    )

    def rows():
        return sorted(
            row[:2]
            for _, frame in sys.modules["toy_destination"].DATABASES["warehouse"].values()
            for row in frame.rows()
        )

    FOLDERS["inbox"] |= {"a.csv": b"n\n1\n", "b.csv": b"n\n2\n", "c.csv": b"n\n3\n"}
    (direct := Direct(files)).sync()
    assert rows() == [(1, "a.csv"), (2, "b.csv"), (3, "c.csv")]
    FOLDERS["inbox"] = {"a.csv": b"n\n4\n", "renamed.csv": b"n\n2\n"}
    direct.sync()
    assert rows() == [(2, "renamed.csv"), (4, "a.csv")]
    direct.restore()
    assert rows() == [(2, "renamed.csv"), (3, "c.csv"), (4, "a.csv")]
