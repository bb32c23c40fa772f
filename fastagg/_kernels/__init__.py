"""Compiled loops: arrays in, arrays out, with no validation, allocation or I/O."""
