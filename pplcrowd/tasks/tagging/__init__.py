"""Each token of a sentence has a tag. The items of a fit are the tokens."""
