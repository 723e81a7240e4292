"""Training: the setup of a run, the `Trainer` with its step and loss, and the callbacks around it."""
