"""Predictors of the true label from the features, p(t | x)."""
