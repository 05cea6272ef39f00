"""Solvers behind protocols: R's packages, and our fast twins."""
