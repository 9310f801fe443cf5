"""Running a study's cells in other processes, so that one cell's crash ends no other."""

import multiprocessing
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from flrsp.config.document import Document
from flrsp.experiments.audit.auditor import OnProgress
from flrsp.experiments.runtime.environment import short_temp
from flrsp.experiments.study.agenda import Agenda
from flrsp.experiments.study.cell import CellFolder
from flrsp.experiments.study.grid import Cell
from flrsp.experiments.study.lane import Lane
from flrsp.experiments.study.report import write_study_report
from flrsp.experiments.study.results import Outcome, write_csv
from flrsp.experiments.study.summary import counted_cells, summarise, write_summary
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import lock_folder, require_unused, write_text, writing

MARKER, RESULTS, SUMMARY = "study.json", "results.csv", "summary.csv"


class StudyFolder(Document):
    """It holds only the version of the folder's layout."""


def run_study(
    cells: list[Cell], out: Path, jobs: int, on_progress: OnProgress, ray: str | None = None
) -> list[str]:
    """Run what is not finished, write the table and the report, and return what failed."""
    if not (out / "cells").is_dir():
        require_unused(out)
    with writing(out):
        (out / "cells").mkdir(parents=True, exist_ok=True)
    folders = [CellFolder(cell, out) for cell in cells]
    with lock_folder(out, f"Another study is running in {out}."):
        if (out / MARKER).exists():  # release 0.1.0 wrote none
            read_document(out / MARKER, StudyFolder)
        write_document(out / MARKER, StudyFolder())
        # Reading refuses a damaged file before the long work.
        agenda = Agenda(list(map(Outcome.read, folders)))
        largest = max((cell.settings for cell in cells), key=lambda settings: settings.clients)
        lane = Lane(largest, max(1, torch.get_num_threads() // jobs), ray, jobs)
        try:
            _run_all(agenda, lane, on_progress)
        finally:
            outcomes = list(map(Outcome.read, folders))
            parts = summarise(outcomes)
            outcomes = [each for each in outcomes if each.folder.path in agenda.needed]
            write_csv(outcomes, out / RESULTS)
            write_summary(parts, out / SUMMARY)
            write_study_report(outcomes, parts, out)
    failed = [folder for folder in counted_cells(parts).values() if not folder.finished]
    return [f"{f.cell}: {f.error.read_text(encoding='utf-8')}" for f in failed]


def _run_all(agenda: Agenda, lane: Lane, on_progress: OnProgress) -> None:
    waiting, needed = agenda.waiting, agenda.needed
    processes: dict[Connection, BaseProcess] = {}
    running: dict[Connection, CellFolder] = {}
    try:
        while waiting or running:
            if waiting and len(running) < lane.jobs:
                on_progress(
                    len(needed) - len(waiting) - len(running), len(needed), str(waiting[0].cell)
                )
                idle = processes.keys() - running.keys()
                pipe = idle.pop() if idle else _start(lane, processes)
                folder = running[pipe] = waiting.popleft()
                folder.path.mkdir(exist_ok=True)
                folder.error.unlink(missing_ok=True)
                with suppress(OSError):  # a lane that has died is noticed below
                    pipe.send(folder)
                continue
            ended = wait(list(running))
            for pipe in [pipe for pipe in running if pipe in ended]:
                folder = running.pop(pipe)
                if not _has_answered(pipe):
                    pipe.close()
                    _reap(processes.pop(pipe), folder)
                agenda.end(folder)
        for pipe in processes:
            pipe.close()
        for process in processes.values():
            process.join()
        on_progress(len(needed), len(needed), "")
    finally:
        for process in processes.values():
            process.kill()


def _start(lane: Lane, processes: dict[Connection, BaseProcess]) -> Connection:
    tempfile.tempdir = short_temp()  # the fork server's socket lies there
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["flrsp.experiments.study.cell"])
    ours, theirs = context.Pipe()
    with theirs:
        processes[ours] = context.Process(target=lane.work, args=(theirs,))
        processes[ours].start()
    return ours


def _has_answered(pipe: Connection) -> bool:
    try:
        pipe.recv()
    except (EOFError, OSError):
        return False
    return True


def _reap(process: BaseProcess, last: CellFolder) -> None:
    process.join()
    if not last.finished and not last.error.exists():
        write_text(last.error, f"Its process ended with code {process.exitcode}.")
