"""From a released table to a model, and on to predictions."""
