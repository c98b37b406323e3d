"""Looking inside a user's environment, for state that outlives an episode or that is shared."""
