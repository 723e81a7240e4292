"""Paths, text streams, safe writes, downloads and the cache."""
