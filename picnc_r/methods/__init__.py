"""Genetics and statistics, apart from any one command."""
