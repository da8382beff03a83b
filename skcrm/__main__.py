"""Run the command line as ``python -m skcrm``."""

import sys

from skcrm._cli import main

if __name__ == "__main__":
    sys.exit(main())
