"""Strategies that shape the covariance of the centroids."""
