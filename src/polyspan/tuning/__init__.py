"""A search over training settings. Its trials run as the jobs of a study do."""
