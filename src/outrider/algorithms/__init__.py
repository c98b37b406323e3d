"""An algorithm is one file here, and one line of `Config`.

Its settings are read by `--help`, so the file imports torch for annotations only.
"""
