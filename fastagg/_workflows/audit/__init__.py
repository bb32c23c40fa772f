"""Auditing a released table."""
