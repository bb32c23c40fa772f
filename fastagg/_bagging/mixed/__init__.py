"""k-means for tables with categories and for sparse matrices, at a cost for each stored value."""
