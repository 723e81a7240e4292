"""Scores of translations against references, one file a family."""
