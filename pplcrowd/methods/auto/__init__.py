"""The default method of each task."""
