"""The one training loop, with its optimiser, precision, checkpoints and processes."""
