"""The texts of programs, by key: JSON, Android resources and Apple strings."""
