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
from flrsp.experiments.study.cell import CellFolder
from flrsp.experiments.study.grid import Cell
from flrsp.experiments.study.lane import Lane
from flrsp.experiments.study.report import write_study_report
from flrsp.experiments.study.results import Outcome, write_csv
from flrsp.experiments.study.summary import summarise, write_summary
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
    distinct = list({folder.path: folder for folder in folders}.values())
    with lock_folder(out, f"Another study is running in {out}."):
        if (out / MARKER).exists():  # release 0.1.0 wrote none
            read_document(out / MARKER, StudyFolder)
        write_document(out / MARKER, StudyFolder())
        for folder in distinct:  # refuse a damaged file before the long work starts
            Outcome.read(folder)
        try:
            _run_all(distinct, jobs, on_progress, ray)
        finally:
            outcomes = [Outcome.read(folder) for folder in folders]
            write_csv(outcomes, out / RESULTS)
            write_summary(parts := summarise(outcomes), out / SUMMARY)
            write_study_report(outcomes, parts, out)
    return [f"{f.cell}: {f.error.read_text(encoding='utf-8')}" for f in distinct if not f.finished]


def _run_all(
    folders: list[CellFolder], jobs: int, on_progress: OnProgress, ray: str | None
) -> None:
    waiting = [folder for folder in folders if not folder.finished]
    largest = max((folder.cell.settings for folder in folders), key=lambda each: each.clients)
    lane = Lane(largest, max(1, torch.get_num_threads() // jobs), ray, jobs)
    processes: dict[Connection, BaseProcess] = {}
    running: dict[Connection, CellFolder] = {}
    try:
        while waiting or running:
            if waiting and len(running) < jobs:
                done = len(folders) - len(waiting) - len(running)
                on_progress(done, len(folders), str(waiting[0].cell))
                idle = processes.keys() - running.keys()
                pipe = idle.pop() if idle else _start(lane, processes)
                folder = running[pipe] = waiting.pop(0)
                folder.path.mkdir(exist_ok=True)
                folder.error.unlink(missing_ok=True)
                with suppress(OSError):  # a lane that has died is noticed below
                    pipe.send(folder)
                continue
            ended = wait(list(running))
            for pipe in [pipe for pipe in running if pipe in ended]:
                folder = running.pop(pipe)
                if not _has_answered(pipe) or not waiting:
                    pipe.close()
                    _reap(processes.pop(pipe), folder)
        on_progress(len(folders), len(folders), "")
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
