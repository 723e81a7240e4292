"""The stages of a translation, one module each: segment, protect, encode, then the backend, restore and check.

No stage runs another, or the model. `pipeline.Pipeline` calls them in order.
"""
