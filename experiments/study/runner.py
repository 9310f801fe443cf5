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
from flrsp.experiments.study.tuning import rows_of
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
        outcomes = list(map(Outcome.read, folders))  # refuses a damaged file before the long work
        tried: set[Path] = set()
        try:
            while True:  # a tuned axis is searched in stages
                needed = {each.folder.path: each.folder for each in _needed(outcomes, tried)}
                waiting = [f for path, f in needed.items() if not f.finished and path not in tried]
                if not waiting:
                    break
                _run_all(waiting, len(needed), jobs, on_progress, ray)
                tried.update(folder.path for folder in waiting)
                outcomes = list(map(Outcome.read, folders))
        finally:
            outcomes = list(map(Outcome.read, folders))
            parts, outcomes = summarise(outcomes), _needed(outcomes, tried)
            write_csv(outcomes, out / RESULTS)
            write_summary(parts, out / SUMMARY)
            write_study_report(outcomes, parts, out)
    counted = [seed.folder for lines in parts.values() for line in lines for seed in line.seeds]
    failed = {folder.path: folder for folder in counted if not folder.finished}
    return [f"{f.cell}: {f.error.read_text(encoding='utf-8')}" for f in failed.values()]


def _needed(outcomes: list[Outcome], tried: set[Path]) -> list[Outcome]:
    def has_ended(outcome: Outcome) -> bool:
        return outcome.folder.finished or outcome.folder.path in tried

    needed = {id(each) for row in rows_of(outcomes) for each in row.needed(has_ended)}
    return [outcome for outcome in outcomes if id(outcome) in needed]


def _run_all(
    folders: list[CellFolder], total: int, jobs: int, on_progress: OnProgress, ray: str | None
) -> None:
    waiting = list(folders)
    largest = max((folder.cell.settings for folder in folders), key=lambda each: each.clients)
    lane = Lane(largest, max(1, torch.get_num_threads() // jobs), ray, jobs)
    processes: dict[Connection, BaseProcess] = {}
    running: dict[Connection, CellFolder] = {}
    try:
        while waiting or running:
            if waiting and len(running) < jobs:
                on_progress(total - len(waiting) - len(running), total, str(waiting[0].cell))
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
        on_progress(total, total, "")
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
