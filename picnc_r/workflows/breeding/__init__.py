"""Genomic prediction: kinship, weighted GBLUP, its permutation test, and field trials."""
