"""Finds the noise in a parallel corpus, by statistics that are learnt from the corpus itself."""
