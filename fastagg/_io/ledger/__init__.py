"""The folder that remembers which rows went out."""
