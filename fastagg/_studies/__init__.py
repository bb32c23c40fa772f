"""What an owner or a researcher learns by looking at true labels beside releases."""
