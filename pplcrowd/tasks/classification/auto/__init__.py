"""`auto` for classes."""
