"""Safe writing: locks, atomic replacement, the undo journal, and the table writer."""
