"""The ways of making bags. `fastagg._names.STRATEGIES` lists them."""
