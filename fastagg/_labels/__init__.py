"""What a label is, the noise that protects it, and its release as one value a bag."""
