"""Documents whose text stands between markup: HTML, Markdown and Word."""
