"""Tables in any SQL database that dlt can load. Every module here needs the extra `warehouse`."""
