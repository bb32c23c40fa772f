"""Measuring bags and releases against true labels."""
