"""The `flrsp` command. It imports next to nothing, so that even an early Ctrl-C ends quietly."""

import signal
import sys

INTERRUPTED = 130
"""The exit code of a command that Ctrl-C ended, as shells have it."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from flrsp_app.commands.app import run_command

        run_command()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(INTERRUPTED)
