"""Running a study's cells, each in a process of its own, so that one failure ends no other."""

import multiprocessing
import tempfile
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from flrsp.config.document import Document
from flrsp.experiments.audit.auditor import OnProgress
from flrsp.experiments.runtime.environment import short_temp
from flrsp.experiments.study.cell import CellFolder
from flrsp.experiments.study.grid import Cell
from flrsp.experiments.study.report import write_study_report
from flrsp.experiments.study.results import summary, write_csv
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import lock_folder, require_unused, write_text, writing

MARKER = "study.json"


class StudyFolder(Document):
    """It holds only the version of the folder's layout."""


def run_study(cells: list[Cell], out: Path, jobs: int, on_progress: OnProgress) -> list[str]:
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
            summary(folder)
        try:
            _run_all(distinct, jobs, on_progress)
        finally:
            write_csv(folders, out / "results.csv")
            write_study_report(folders, out / "report.html")
    return [f"{f.cell}: {f.error.read_text(encoding='utf-8')}" for f in distinct if not f.finished]


def _run_all(folders: list[CellFolder], jobs: int, on_progress: OnProgress) -> None:
    tempfile.tempdir = short_temp()  # the fork server's socket lies there
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["flrsp.experiments.study.cell"])
    waiting = [folder for folder in folders if not folder.finished]
    threads = max(1, torch.get_num_threads() // jobs)
    running: dict[int, tuple[BaseProcess, CellFolder]] = {}
    try:
        while waiting or running:
            done = len(folders) - len(waiting) - len(running)
            if waiting and len(running) < jobs:
                folder = waiting.pop(0)
                folder.path.mkdir(exist_ok=True)
                folder.error.unlink(missing_ok=True)
                process: BaseProcess = context.Process(target=folder.execute, args=(threads,))
                process.start()
                running[process.sentinel] = process, folder
                on_progress(done, len(folders), str(folder.cell))
                continue
            ended = wait(list(running))
            for sentinel in [sentinel for sentinel in running if sentinel in ended]:
                process, folder = running.pop(sentinel)
                process.join()
                if not folder.finished and not folder.error.exists():
                    write_text(folder.error, f"Its process ended with code {process.exitcode}.")
        on_progress(len(folders), len(folders), "")
    finally:
        for process, _ in running.values():
            process.kill()
