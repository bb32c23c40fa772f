"""Fitting models to releases, and predicting their error."""
