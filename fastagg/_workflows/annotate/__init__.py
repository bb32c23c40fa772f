"""Asking for one label a bag."""
