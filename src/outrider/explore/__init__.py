"""Ways to find rare reward: bonuses, self-imitation and Go-Explore."""
