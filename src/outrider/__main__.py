import sys

from outrider.cli import script

sys.exit(script())
