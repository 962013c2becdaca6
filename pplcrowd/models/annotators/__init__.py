"""Annotator models, p(y | t, x, r), one to a file."""
