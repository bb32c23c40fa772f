"""The feature matrix: its products, its precision and its whitening."""
