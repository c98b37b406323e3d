"""The functions behind `outrider.__all__` and the commands."""
