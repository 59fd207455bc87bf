"""`python -m heaplapse` runs the command that was installed with this module, whether or not it is on the path."""

import os
import signal
import sys
from importlib.metadata import files


def main() -> None:
    installed = [file for file in files("heaplapse") or [] if file.name == "heaplapse"]
    if not installed:
        sys.exit("heaplapse: this module was installed without its command")
    # Python ignores these two, and a recorded program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = str(installed[0].locate())
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
