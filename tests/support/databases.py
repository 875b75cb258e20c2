"""DuckDB files as other programs use them."""

import subprocess
import sys
from contextlib import contextmanager

import duckdb

_HOLD = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


def sql(database, statements):
    database.parent.mkdir(exist_ok=True)
    with duckdb.connect(database) as connection:
        return connection.execute(statements).fetchall()


@contextmanager
def held_by_another_program(database):
    """Gives the process that has the file open. Closing its `stdin` makes it let go early."""
    database.parent.mkdir(exist_ok=True)
    command = [sys.executable, "-c", _HOLD, database]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield holder
