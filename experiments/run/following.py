"""Following a run that Flower's processes train."""

from collections.abc import Callable

from flrsp.storage.run_folder import Row, RunFolder

OnRound = Callable[[Row], None]
OnWaiting = Callable[[dict[str, str]], None]
LOOK_SECONDS = 0.1


def follow(
    run: RunFolder,
    wait_for_end: Callable[[], bool],
    on_round: OnRound,
    on_waiting: OnWaiting = lambda causes: None,
) -> None:
    """Pass on each round's metrics. `wait_for_end` waits briefly, and says if the run has ended."""
    offset, known_file, ended = 0, None, False
    while not ended:
        ended = wait_for_end()
        current_file = run.metrics_file.stat().st_ino
        if current_file != known_file:  # a resume has replaced it
            offset, known_file = 0, current_file
        rows, offset = run.metrics(offset)
        for row in rows:
            on_round(row)
        on_waiting(run.waiting())
