"""Check an installation, and that a number does not depend on the solver."""
