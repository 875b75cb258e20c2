"""`read_file`: how a file that a person made becomes a typed frame.

`file.py` holds the public function, and `pipeline.py` takes the file through four steps:

1. `formats/` opens it. A sheet or a text file becomes a `Grid` of cells. Parquet and JSON name their own
   columns, so they become a `RawTable` at once and skip step 2.
2. `layout/` finds the table in the grid. It chooses the sheets and the header, and leaves out totals, notes
   and ragged rows. The result is a `RawTable`: named columns of cells, as they were written.
3. `values/` gives each column its type, and leaves out the rows that do not fit. That makes a `TypedTable`.
4. `stacking.py` joins the tables of several sheets, or of a zip's members, into one frame.

With `lazy=True`, `in_parts.py` takes each part of the file through steps 2 and 3.
`tidy.py` is a short cut through the first three steps, for a small CSV file that leaves no room for doubt.

One rule holds throughout: declared options decide, and where a file could still mean two things it is
refused. `inspection/trials.py` tries the options that may settle it. `layouts.py` holds each sender's.

Two words recur. A row's *number* counts from 1, as Excel's do, and its *index* is its place in a table, from
0. A column's *position*, called `at` in loops, counts from 0 at column A.
"""

from data_engine.reading.file import read_file, read_source
from data_engine.reading.layouts import layouts_digest, load_layouts
from data_engine.reading.messages import ReadError

__all__ = ["ReadError", "layouts_digest", "load_layouts", "read_file", "read_source"]
