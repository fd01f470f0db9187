"""The `polyspan` command: parse, call the library, print."""
