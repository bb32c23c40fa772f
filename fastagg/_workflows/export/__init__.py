"""Models for use without fastagg: a LightGBM booster, or a SQL query."""
