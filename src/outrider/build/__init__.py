"""The only place where a setting becomes an object."""
