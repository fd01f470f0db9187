"""Log files as people have them: from bytes to tables, to columns, to unbroken runs of steps."""
