"""Fitting a model on labels, once for each round."""
