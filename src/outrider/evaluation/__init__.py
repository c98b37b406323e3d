"""Playing an agent: scores, videos, datasets and captions."""
