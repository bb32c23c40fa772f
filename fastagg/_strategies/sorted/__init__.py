"""Strategies that sort rows and cut them into runs."""
