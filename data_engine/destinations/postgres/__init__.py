"""Tables in Postgres. Every module here needs the extra `postgres`."""
