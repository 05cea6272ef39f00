"""Amino acids, and protein embedders behind one protocol."""
