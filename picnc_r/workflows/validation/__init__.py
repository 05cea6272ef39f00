"""Test variant ranks against allele frequency, expression and gene function."""
