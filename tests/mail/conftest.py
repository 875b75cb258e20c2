from tests.support.mail import dovecot, mailbox, outbox

__all__ = ["dovecot", "mailbox", "outbox"]
