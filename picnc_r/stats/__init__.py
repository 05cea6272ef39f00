"""Statistics that more than one workflow needs."""
