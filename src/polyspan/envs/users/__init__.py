"""Users' own Gymnasium environments, in every form, as batches."""
