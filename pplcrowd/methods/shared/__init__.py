"""What a method is given and gives back, and the ways of fitting that several methods share."""
