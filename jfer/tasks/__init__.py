"""All that depends on the kind of target: reading it, its loss, and its scores."""
