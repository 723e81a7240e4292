"""Beam search, and the scorers that tell it how likely each next token is."""
