"""Boxes that several people drew round the objects in an image."""
