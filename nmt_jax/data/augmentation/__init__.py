"""Training data augmentation: edited copies of sentence pairs that teach a model to cope with real text."""
