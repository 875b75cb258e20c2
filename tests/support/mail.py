"""Real mail servers on loopback: Dovecot for IMAP, aiosmtpd for SMTP, and a token service for OAuth."""

import email
import ipaddress
import json
import os
import secrets
import shutil
import ssl
import tempfile
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email import policy
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest

from data_engine.model.address import Address
from data_engine.model.files import Page
from data_engine.model.mail import MailRevision
from tests.support.dev import free_port
from tests.support.servers import cable_to, program, running

PASSWORD = "a-dummy-password"
CLIENT_SECRET = "a-dummy-client-secret"
OAUTH_USER = "oauth@example.com"
NORTH, SOUTH = "sales@north.example", "sales@south.example"

_DOVECOT = """
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/dovecot.log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{root}/cert.pem
ssl_key = <{root}/cert.pem
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
mail_location = maildir:{root}/mail/%u
mail_fsync = never
mail_max_userip_connections = 100
first_valid_uid = 1
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {plain_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {root}/oauth2.conf
}}
passdb {{
  driver = static
  mechanisms = plain
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={root}/mail/%u
}}
"""


def mail(files, sender=NORTH, subject="March", **headers):
    """A mail with these attachments. Write a header's hyphens as underscores."""
    message = EmailMessage()
    message["From"], message["Subject"] = sender, subject
    for name, value in {"Message_ID": f"<{secrets.token_hex(8)}@north.example>", **headers}.items():
        for one in value if isinstance(value, list) else [value]:
            message[name.replace("_", "-")] = one
    message.set_content("Attached.")
    for name, content in files.items() if isinstance(files, dict) else files:
        if isinstance(content, EmailMessage):
            message.add_attachment(content)
        else:
            message.add_attachment(content, maintype="application", subtype="octet-stream", filename=name)
    return message


def write_certificate(path):
    """A key and a certificate for 127.0.0.1, which is its own authority."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Test")
    now, host = datetime.now(UTC), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    signed = builder.add_extension(x509.SubjectAlternativeName([host]), False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(
        signed.public_bytes(pem) + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return str(path)


def server_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


class _Tokens(BaseHTTPRequestHandler):
    """Gives tokens as Microsoft and Google do, and tells Dovecot whether one is good."""

    def do_GET(self):
        base = f"https://127.0.0.1:{self.server.server_port}/tenant"
        self._answer({"token_endpoint": f"{base}/token", "authorization_endpoint": base, "issuer": base})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path == "/check":
            self._answer({"active": form["token"] in self.server.given, "email": OAUTH_USER})
        elif form.get("client_secret") == CLIENT_SECRET:
            self.server.given[token := secrets.token_hex(8)] = form
            self._answer({"access_token": token, "token_type": "Bearer", "expires_in": 3600})
        else:
            self._answer({"error": "invalid_client"}, 401)

    def _answer(self, content, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(content).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def _token_service(given, certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Tokens) as server:
        server.given = given
        if certificate:
            server.socket = server_context(certificate).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def dovecot_server():
    """Any user can sign in with `PASSWORD`. Dovecot will not run as root, so its folder is open to others."""
    root, tokens = Path(tempfile.mkdtemp(prefix="dovecot")), {}
    import grp  # Windows has neither of these.
    import pwd

    user = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    root.chmod(0o755)
    (root / "mail").mkdir()
    os.chown(root / "mail", user.pw_uid, user.pw_gid)
    certificate, ports = (
        write_certificate(root / "cert.pem"),
        {"port": free_port(), "plain_port": free_port()},
    )
    names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
    (root / "dovecot.conf").write_text(_DOVECOT.format(root=root, password=PASSWORD, **ports, **names))
    try:
        with _token_service(tokens) as checker, _token_service(tokens, certificate) as giver:
            (root / "oauth2.conf").write_text(
                f"introspection_mode = post\nintrospection_url = http://127.0.0.1:{checker}/check\n"
                "active_attribute = active\nactive_value = true\n"
            )
            with running([program("dovecot"), "-F", "-c", str(root / "dovecot.conf")], ports["port"], root):
                yield SimpleNamespace(
                    root=root,
                    ca_file=certificate,
                    tokens=tokens,
                    token_url=f"https://127.0.0.1:{giver}",
                    **ports,
                )
    finally:
        shutil.rmtree(root, ignore_errors=True)


class Mailbox:
    """One user's empty mailbox, and a connection of the test's own to it."""

    def __init__(self, server, user=None):
        from imapclient import IMAPClient

        self.server, self.user = server, user or f"{secrets.token_hex(4)}@example.com"
        self.client = IMAPClient("127.0.0.1", server.plain_port, ssl=False)
        self.client.login(self.user, PASSWORD)

    def url(self, folder="INBOX", *, password=PASSWORD, port=None, scheme="imaps"):
        login = self.user.replace("@", "%40") + (f":{password}" if password else "")
        return f"{scheme}://{login}@127.0.0.1:{port or self.server.port}/{folder}"

    def address(self, *folder, options=None, **details):
        return Address(
            url=self.url(*folder, **details), options={"ca_file": self.server.ca_file, **(options or {})}
        )

    def watch(self, **options):
        """The start of a flow's chain."""
        watch = {
            "mode": "poll",
            "interval": "1s",
            "source": self.url(),
            "senders": ["*@north.example", SOUTH],
        }
        watch |= {
            "settle": 0,
            "latest_by": ("sender", "name"),
            "storage_options": {"ca_file": self.server.ca_file},
        }
        return f"Flow(group='Docs').watch(**{watch | options!r})"

    def put(self, message, at=None, folder="INBOX"):
        self.client.append(folder, message if isinstance(message, bytes) else message.as_bytes(), msg_time=at)
        return message

    def move_all(self, source, target=None):
        """Move every mail to another folder, or with no `target` delete it."""
        self.client.select_folder(source)
        numbers = self.client.search()
        if target:
            self.client.move(numbers, target)
        else:
            self.client.delete_messages(numbers)
        self.client.close_folder()


@pytest.fixture(scope="session")
def dovecot():
    with dovecot_server() as server:
        yield server


@pytest.fixture
def mailbox(dovecot):
    box = Mailbox(dovecot)
    yield box
    box.client.shutdown()


class MailStore:
    """A mailbox as the `Store` of the shared contract. A file is a mail, with its name as the subject."""

    def __init__(self, mailbox, cable):
        self.mailbox, self.cable, self.wrong_options = mailbox, cable, {"password": "a-wrong-password"}
        self.url = mailbox.url("", port=cable.port, scheme="imap").rstrip("/")
        self._numbers = {}

    def address(self):
        return Address(url=f"{self.url}/inbox")

    def put(self, name, content):
        folder, _, key = name.partition("/")
        if name in self._numbers:
            self.remove(name)
        if folder == "inbox":
            self.mailbox.put(mail({key: content}, subject=key))
            self.mailbox.client.select_folder("INBOX")
            self._numbers[name] = max(self.mailbox.client.search())

    def remove(self, name):
        self.mailbox.client.delete_messages(self._numbers.pop(name))
        self.mailbox.client.expunge()


class MailByName:
    """A `MailSource`, with each key spelt as the name that `MailStore.put` was given."""

    def __init__(self, address):
        from data_engine.sources.mail.source import MailSource

        self._source, self._keys = MailSource(address, [NORTH]), {}

    def list(self, **options):
        return (Page([self._named(file) for file in page.files]) for page in self._source.list(**options))

    def stat(self, key):
        return (file := self._source.stat(self._keys.get(key, key))) and self._named(file)

    def fetch(self, file, folder):
        return self._source.fetch(file._replace(key=self._keys.get(file.key, file.key)), folder)

    def _named(self, file):
        self._keys[name := MailRevision.parse(file.revision).subject] = file.key
        return file._replace(key=name)


@pytest.fixture
def imap(mailbox):
    with cable_to(mailbox.server.plain_port) as cable:
        yield MailStore(mailbox, cable)


class Outbox:
    """An SMTP server that keeps what it is given. `on_mail` may answer in its place."""

    def __init__(self, **options):
        self.port, self.mails, self.on_mail, self._options = free_port(), [], lambda message: None, options
        self.url = f"smtp://127.0.0.1:{self.port}?from=returns@example.com"

    def on_recipient(self):
        pass

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.on_recipient()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=policy.default)
        message.recipients, message.had_tls = envelope.rcpt_tos, session.ssl is not None
        if not (answer := self.on_mail(message)):
            self.mails.append(message)
        return answer or "250 OK"

    def take(self):
        mails, self.mails = self.mails, []
        return mails

    def __enter__(self):
        from aiosmtpd.controller import Controller

        options = {"server_hostname": "localhost", "ready_timeout": 60, **self._options}
        self._controller = Controller(self, "127.0.0.1", self.port, **options)
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()


@pytest.fixture
def outbox():
    with Outbox() as server:
        yield server
