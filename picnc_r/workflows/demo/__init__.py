"""Seeded simulators, and the real workflows run on their files."""
