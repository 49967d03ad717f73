"""Render results for the terminal, as HTML and as Markdown."""
