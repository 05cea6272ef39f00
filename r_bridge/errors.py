"""What can go wrong on the R side."""


class RBridgeError(Exception):
    """Base of the errors below."""


class RUnavailableError(RBridgeError):
    """R, rpy2 or an R package is missing. The message gives the remedy."""


class RCallError(RBridgeError):
    """An R function stopped with an error."""
