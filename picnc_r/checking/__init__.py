"""Evidence that a number does not depend on the solver."""
