"""Boosted trees from bag labels, on LightGBM."""
