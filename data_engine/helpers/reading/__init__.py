"""Read the files that people make."""

from data_engine.helpers.reading.file import read_file

__all__ = ["read_file"]
