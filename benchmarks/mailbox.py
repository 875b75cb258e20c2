"""An idle look at a large mailbox, beside one at a small one: uv run python -m benchmarks.mailbox

Both are on Dovecot, over TLS. Every mail has a CSV file attached, and the flow loads 100 of them.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.kit import Row, history, medians, timed
from data_engine.runtime.tick import recover_and_look
from tests.support.direct import Direct
from tests.support.mail import Mailbox, dovecot_server, mail
from tests.support.site import Site

MANY, FEW = 10_000, 100


def filled(server: object, count: int) -> Mailbox:
    """The mails are put straight into Dovecot's folder, which is much quicker than sending them."""
    box = Mailbox(server)
    box.client.select_folder("INBOX")
    box.client.logout()
    folder, template = server.root / "mail" / box.user / "new", mail({"NAME.csv": b"n\n1\n"}).as_bytes()
    for number in range(count):
        name = f"{'Sales' if number < FEW else 'Other'}_{number}".encode()
        content = template.replace(b"NAME", name).replace(b"Message-ID: <", b"Message-ID: <" + name)
        (path := folder / f"{number}.benchmark").write_bytes(content)
        os.chown(path, folder.stat().st_uid, folder.stat().st_gid)
    return box


def idle_look(root: Path) -> Iterator[Row]:
    first, ticks, looks = [], [], []
    with dovecot_server() as server, ExitStack() as stack:
        for count in (MANY, FEW):
            site, box = Site(root / str(count)), filled(server, count)
            site.flow(f"{box.watch(pattern='Sales_*')}.read().write_table('db.duckdb', 'rows')")
            stack.enter_context(history(site))
            direct = Direct(site)
            looks.append(timed(lambda direct=direct: recover_and_look(direct.open())))
            first.append(looks[-1]())
            site.sync()
            assert site.sql("SELECT count(*) FROM rows") == [(FEW,)]
            assert not any(site.tick().run_requests for _ in range(3))
            ticks.append(timed(site.tick))
        yield Row(f"An idle tick at {MANY:,} mails, against {FEW}", *medians(15, *ticks), at_most=1.3)
        yield Row("  the whole look that is made now and then", *medians(3, *looks))
        yield Row("  the first look, which downloads every mail", *first)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for row in idle_look(Path(scratch).resolve()):
            print(row)
