"""Many runs from one file: seeds, grids and searches."""
