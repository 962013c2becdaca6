"""An item has one level on an ordered scale, such as a grade from 1 to 5."""
