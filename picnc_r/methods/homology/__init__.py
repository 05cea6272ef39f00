"""Proteins of related species: the search, and what their alignments say of each residue."""
