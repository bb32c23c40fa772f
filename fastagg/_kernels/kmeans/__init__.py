"""Size-constrained k-means: the first cut, and the searches within blocks of bags."""
