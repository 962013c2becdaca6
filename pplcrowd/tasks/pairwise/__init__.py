"""An item has a true score, and annotators say which of two items is better."""
