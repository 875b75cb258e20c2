"""A mailbox as a source. Each attachment is a file, and the mailbox is never changed.

`source.py` lists and fetches the files, `mailbox.py` keeps up with a folder of mails, `login.py` connects to
its server, and `summary.py` says who sent one mail and what is in it.
"""
