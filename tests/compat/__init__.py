"""What a release promised still holds: its programs run, and its files open.

Everything here uses only the public API, since it runs against every release and today's code.
"""
