"""Scouting, after Go-Explore (Ecoffet et al. 2021). Start at `Scout`, in scout.py."""
