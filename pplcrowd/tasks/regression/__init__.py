"""An item has a true value, and annotators rate it with a number."""
