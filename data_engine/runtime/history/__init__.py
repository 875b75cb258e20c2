"""Answers about the past: a file's versions, what it changed, and the outputs at an earlier time."""
