"""An item has a set of tags, which may be empty, and annotators tick all that apply."""
