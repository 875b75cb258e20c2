"""Connections to Postgres, its types, and its tables. Every module but `types` imports psycopg."""
