"""From the columns of tables, as people have them, to matrices."""
