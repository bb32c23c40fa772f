"""Strategies that cluster rows."""
