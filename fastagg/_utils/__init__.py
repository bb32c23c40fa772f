"""Errors, validation, threads, types, choices and atomic writes."""
