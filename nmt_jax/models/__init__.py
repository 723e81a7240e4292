"""The architectures, the layers that they are built from, and `Network`, which runs one on a dict of weights."""
