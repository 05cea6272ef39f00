"""Annotate coding variants, train forests on conservation, and rank the variants."""
