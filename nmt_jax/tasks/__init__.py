"""What a model learns: translation, language modelling, classification or tagging."""
