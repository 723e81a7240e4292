"""Opens a model, and translates, scores and evaluates with it."""
