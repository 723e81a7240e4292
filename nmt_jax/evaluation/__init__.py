"""Scores of a model or its outputs on a test set, and comparisons between systems."""
