"""Guided bags, which follow the columns that released labels show to matter."""
