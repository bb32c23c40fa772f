"""Strategies side by side on held-out rows."""
