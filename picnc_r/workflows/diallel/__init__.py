"""Inheritance classes, and hybrids predicted from their parents' profiles."""
