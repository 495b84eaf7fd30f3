"""The unmoor command."""

import signal
import sys

from . import _core


def main() -> int:
    # Python's own handler would wait until the command is over.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _core.files.command(["unmoor", *sys.argv[1:]], sys.executable)


if __name__ == "__main__":
    sys.exit(main())
