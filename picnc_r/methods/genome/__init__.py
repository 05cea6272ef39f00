"""Sequences, gene models, coding variants and their genomic annotations."""
