"""`python -m bigLSH` is the `biglsh` command."""

import sys

from bigLSH.cli import main

if __name__ == "__main__":
    sys.exit(main())
