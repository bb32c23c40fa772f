"""From a labelled table to its release."""
