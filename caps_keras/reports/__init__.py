"""Rendering of results tables as figures, Markdown and HTML."""
