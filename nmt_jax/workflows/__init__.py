"""Jobs of several stages, which are built from training and translating: cleaning, back-translation, distillation."""
