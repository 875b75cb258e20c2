"""What the tests of this folder share. In each, two features meet in ordinary use."""

TABLE = ".step(read).write_table('db.duckdb', 'docs')"


CODE = """
def send(context):
    note("sent")

def refuse_13(context):
    if 13 in context.current["n"]:
        raise ValueError("unlucky")
    return context.current

def insert(context):
    with duckdb.connect(context.database("db.duckdb")) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS log (n BIGINT)")
        connection.execute("INSERT INTO log VALUES (?)", [context.current["n"][0]])
    return context.current
"""


def rows(files, table="docs"):
    return [n for (n,) in files.sql(f"SELECT n FROM {table} WHERE n > 0 ORDER BY n")]


def delete(direct, name):
    (direct.site.inbox / name).unlink()
    direct.sync()
