"""Tasks, their variants, and one way to step any environment in batches."""
