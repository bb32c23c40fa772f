"""Fitting rows to totals by group that someone else published."""
