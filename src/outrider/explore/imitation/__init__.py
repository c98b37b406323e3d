"""Learning from stored episodes: the agent's own, demonstrations, and Go-Explore's paths."""
