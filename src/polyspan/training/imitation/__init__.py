"""Starting from a user's controller: a copy of it, or a bounded correction to it."""
