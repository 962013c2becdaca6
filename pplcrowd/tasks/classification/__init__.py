"""An item has one class out of several."""
