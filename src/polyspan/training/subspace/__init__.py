"""From trained policies to a subspace: adding anchors, and choosing the default point."""
