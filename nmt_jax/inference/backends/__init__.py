"""Token ids in, token ids out: one module for each runtime that can decode a model."""
