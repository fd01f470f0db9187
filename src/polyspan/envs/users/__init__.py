"""Users' own environments: Gymnasium's in every form, as batches, and their own equations."""
