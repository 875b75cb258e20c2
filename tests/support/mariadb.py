"""A MariaDB server on loopback. The fixture `mariadb` gives a new, empty database in it."""

import getpass
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.dev import free_port
from tests.support.servers import Cable, cable_to, new_name, program, running

PASSWORD = "dummy-maria-secret"


@dataclass
class Database:
    """`url` reaches it through `cable`, and `sql` goes around that."""

    name: str
    cable: Cable

    @property
    def url(self):
        return f"mysql://loader:{PASSWORD}@127.0.0.1:{self.cable.port}/{self.name}"

    def sql(self, statement):
        import pymysql

        login = {"host": "127.0.0.1", "port": self.cable.server_port, "user": "loader", "password": PASSWORD}
        with (
            pymysql.connect(**login, autocommit=True, ssl_disabled=True) as connection,
            connection.cursor() as cursor,
        ):
            cursor.execute(statement)
            return list(cursor.fetchall())


@pytest.fixture(scope="session")
def mariadb_port(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mariadb"), free_port()
    common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
    common += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
    subprocess.run(
        [program("mariadb-install-db"), *common, "--skip-test-db"], check=True, capture_output=True
    )
    (folder / "init.sql").write_text(f"GRANT ALL ON *.* TO loader@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';")
    options = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket", "--skip-name-resolve"]
    options += [f"--init-file={folder}/init.sql", "--character-set-server=utf8mb4"]
    with running([program("mariadbd"), *common, *options], port, folder):
        yield port


@pytest.fixture
def mariadb(mariadb_port):
    with cable_to(mariadb_port) as cable:
        database = Database(new_name(), cable)
        database.sql(f"CREATE DATABASE {database.name}")
        yield database
