"""Plain text with no model in sight: scripts, sentences, words, numbers, placeholders and language tags."""
