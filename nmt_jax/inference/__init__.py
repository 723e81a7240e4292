"""Loads a model, and translates and scores with it. `Translator` is the way in, and `pipeline` the way through."""
