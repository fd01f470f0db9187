"""What a run leaves behind: its metrics, its checkpoints and its folder."""
