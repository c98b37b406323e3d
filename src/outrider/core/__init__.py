"""Records, spaces and pure maths that every other package builds on."""
