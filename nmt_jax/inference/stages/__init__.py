"""The stages of a translation: segment, normalise, protect, encode, then the backend, restore, join and check.

No stage runs another, or the model. `pipeline.Pipeline` calls them in order.
"""
