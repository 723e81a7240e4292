"""XLIFF files: filling them, their inline codes, and merging an earlier output."""
