"""Inheritance classes, and hybrids predicted from their parents' profiles."""

from picnc_r.diallel.combining_command import combining
from picnc_r.diallel.commands import classify, normalise, predict, rank, run

__all__ = ["classify", "combining", "normalise", "predict", "rank", "run"]
