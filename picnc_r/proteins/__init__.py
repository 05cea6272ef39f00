"""Protein embedders behind one protocol."""
