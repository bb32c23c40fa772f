"""The ways of making bags. `fastagg._utils.choices.STRATEGIES` lists them."""
