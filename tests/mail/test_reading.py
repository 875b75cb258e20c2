"""What is found in one mail: its attachments, and whether its sender can be believed."""

import io
import struct
import zipfile
from datetime import UTC, datetime

import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from data_engine.reading.formats.mails import attachments
from data_engine.sources.mail.summary import summarize
from tests.support.mail import NORTH, mail

_END, _NONE = 0xFFFFFFFE, 0xFFFFFFFF


def compound_file(tree):
    """The container of an Outlook file. `tree` maps names to short streams, or to more trees."""
    entries, small, chains = [], bytearray(), []

    def add(name, node, sibling):
        entries.append(None)
        number, child, start, size = len(entries) - 1, _NONE, 0, 0
        if isinstance(node, dict):
            for inner in node.items():
                child = add(*inner, child)
        else:
            start, size, blocks = len(chains), len(node), -(-len(node) // 64)
            chains.extend([*range(start + 1, start + blocks), _END])
            small.extend(node.ljust(blocks * 64, b"\0"))
        kind, wide = (1 if isinstance(node, dict) else 2) if number else 5, f"{name}\0".encode("utf-16-le")
        entries[number] = [wide, len(wide), kind, 1, _NONE, sibling, child, start, size]
        return number

    add("Root Entry", tree, _NONE)
    entries[0][-2:] = 2, len(small)
    # Four sectors: the table of sectors, the table of the streams' blocks, those blocks, and the directory.
    sectors = [
        struct.pack("<4I", 0xFFFFFFFD, _END, _END, _END).ljust(4096, b"\xff"),
        struct.pack(f"<{len(chains)}I", *chains).ljust(4096, b"\xff"),
        small,
        b"".join(struct.pack("<64sHBBIII36xIQ", *entry) for entry in entries),
    ]
    layout = 0x3E, 4, 0xFFFE, 12, 6, 1, 1, 3, 0, 4096, 1, 1, _END, 0, 0
    header = struct.pack("<8s16x5H6x10I", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", *layout).ljust(512, b"\xff")
    return b"".join(part.ljust(4096, b"\0") for part in (header, *sectors))


def outlook_attachment(name, content, **texts):
    properties = {f"__substg1.0_{tag[1:]}001F": text.encode("utf-16-le") for tag, text in texts.items()}
    return {"__substg1.0_3707001F": name.encode("utf-16-le"), "__substg1.0_37010102": content, **properties}


def test_an_eml_file_is_read_as_its_attachments_stacked(tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("c.csv", "n\n3\n")
    files = {"a.csv": b"n\n1\n", "forwarded": mail({"b.csv": b"n\n2\n"}), "z.zip": packed.getvalue()}
    (path := tmp_path / "March.eml").write_bytes(mail(files).as_bytes())
    assert read_file(path).rows() == [(1, "a.csv"), (2, "b.csv"), (3, "z.zip/c.csv")]
    path.write_bytes(mail({"terms.pdf": b"%PDF"}).as_bytes())
    with pytest.raises(DataError, match=r"March\.eml: the mail has no data file attached"):
        read_file(path)


def test_an_outlook_file_is_read_in_the_same_way(tmp_path):
    first, second, third = (f"__attach_version1.0_#0000000{number}" for number in range(3))
    tree = {
        first: outlook_attachment("Zürich.csv", b"n\n1\n"),
        second: outlook_attachment("logo.png", b"PNG", x370E="image/png", x3712="logo@north"),
        third: {"__substg1.0_3701000D": {first: outlook_attachment("..\\b.csv", b"n\n2\n")}},
    }
    (path := tmp_path / "March.msg").write_bytes(data := compound_file(tree))
    assert read_file(path).rows() == [(1, "Zürich.csv"), (2, "b.csv")]
    assert list(attachments(mail({"March.msg": data}).as_bytes())) == ["Zürich.csv", "b.csv"]
    path.write_bytes(b"not from Outlook")
    with pytest.raises(DataError, match=r"March\.msg: the mail is damaged"):
        read_file(path)


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        ('filename="../../etc/a.csv"', "a.csv"),
        ('filename="C:\\\\Users\\\\a.csv"', "a.csv"),
        ('filename=".."', "attachment"),
        ('filename="NUL.csv"', "_NUL.csv"),
        ('filename="a:b*.csv. "', "a_b_.csv"),
        ('filename="Zürich.csv"', "Zürich.csv"),
        ("filename*=utf-8''Zu%CC%88rich.csv", "Zürich.csv"),
        ("filename*0*=iso-8859-1''Z%FC; filename*1=rich.csv", "Zürich.csv"),
        ('filename="=?utf-8?q?x=2F=2E=2E=2FZ=C3=BCrich.csv?="', "Zürich.csv"),
        ("filename*=utf-8''a%00b.csv", "a b.csv"),
        (f'filename="{"é" * 300}.csv"', f"{'é' * 75}.csv"),
    ],
)
def test_an_attachments_name_is_decoded_and_made_safe(parameter, name):
    assert attachments(f"Content-Disposition: attachment; {parameter}\r\n\r\n1".encode()) == {name: b"1"}


def test_repeated_names_are_numbered_and_pictures_and_signatures_are_no_files():
    message = mail([("a.csv", b"1"), ("A.csv", b"2"), ("a~2.csv", b"3"), ("card.vcf", b"")])
    message.add_attachment(b"", "image", "png", filename="logo.png", disposition="inline", cid="<logo>")
    message.add_attachment(b"", "application", "pkcs7-signature", filename="smime.p7s")
    message.add_attachment(b"4", "text", "csv", filename="inline.csv", disposition="inline")
    found = attachments(message.as_bytes())
    assert found == {"a.csv": b"1", "A~2.csv": b"2", "a~2~2.csv": b"3", "inline.csv": b"4"}


def test_forwards_and_attachments_have_limits():
    message = mail({"a.csv": b"1"})
    for _ in range(5):
        message = mail({"forwarded": message})
    assert attachments(message.as_bytes()) == {"a.csv": b"1"}
    with pytest.raises(DataError, match="more than 5 deep"):
        attachments(mail({"forwarded": message}).as_bytes())
    part = b"--b\nContent-Disposition: attachment; filename=a.csv\n\n1\n"
    with pytest.raises(DataError, match="more than 200 attachments"):
        attachments(b"Content-Type: multipart/mixed; boundary=b\n\n" + part * 201)


def summary_of(*headers):
    data = "\r\n".join([*headers, "Content-Disposition: attachment; filename=a.csv", "", "1"]).encode()
    return summarize(data, len(data), datetime.now(UTC))


@pytest.mark.parametrize(
    ("written", "sender"),
    [
        ('"Sales, North" <Sales@North.example>', NORTH),
        ("Zürich <sales@north.example>", NORTH),
        (f'"{NORTH}" <x@else.example>', "x@else.example"),
        ("=?utf-8?q?=3Csales=40north.example=3E?= <x@else.example>", "x@else.example"),
        (f"{NORTH} <x@else.example>", "unknown"),
        (f"{NORTH}, x@else.example", "unknown"),
        (f"{NORTH}\r\nFrom: x@else.example", "unknown"),
        ("../../x@north.example", "unknown"),
    ],
)
def test_the_sender_is_the_one_address_and_never_the_name_beside_it(written, sender):
    summary = summary_of(f"From: {written}")
    assert (summary.folder.partition("/")[0], bool(summary.distrust)) == (sender, sender == "unknown")


@pytest.mark.parametrize(
    ("results", "is_forged"),
    [
        ([], False),
        (["mx; spf=none; dmarc=none"], False),
        (["mx; spf=pass; dmarc=fail header.from=north.example"], True),
        (["spf=pass smtp.mailfrom=else.example; dmarc=none; compauth=fail reason=001"], True),
        (["mx; dmarc=fail", "mx; dmarc=pass"], True),
        (["mx; spf=fail", "mx; dmarc=pass"], True),
        (["mx; dkim=none", "mx; dmarc=fail"], True),
        (["mx; dmarc=pass", "mx; dmarc=fail"], False),
        (["mx; spf=pass", "earlier; spf=fail"], False),
        (['mx; spf=fail (a; dmarc=pass) smtp.mailfrom="b;dmarc=pass "@else.example'], True),
        (["mx; spf=fail; dkim=pass header.d=north.example"], False),
        (["mx; spf=fail; dkim=pass header.d=north.example.else.example"], True),
    ],
)
def test_only_the_receiving_servers_own_verdict_is_believed(results, is_forged):
    summary = summary_of(*(f"Authentication-Results: {one}" for one in results), f"From: {NORTH}")
    assert ("forged" in summary.distrust) == is_forged


def test_a_verdict_that_is_too_long_to_read_lets_nothing_in():
    verdict = "mx; " + "dkim=pass header.d=else.example; " * 150 + "dmarc=fail"
    assert "too long" in summary_of(f"Authentication-Results: {verdict}", f"From: {NORTH}").distrust


def test_a_subject_that_cannot_be_decoded_stops_nothing():
    assert summary_of("Subject: =?utf-7?q?+2AA-?=", f"From: {NORTH}").folder.startswith(NORTH)
