"""Videos of episodes. They need no display."""
