"""Releases and fits of whole tables: in memory, or a partition at a time."""
