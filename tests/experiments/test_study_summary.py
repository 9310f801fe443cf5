"""What a study makes of its cells' results. The cells here are written by hand."""

import csv
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from flrsp.config.model_spec import ModelSpec
from flrsp.experiments.study.agenda import Agenda
from flrsp.experiments.study.cell import CellFolder
from flrsp.experiments.study.charts import charts_of
from flrsp.experiments.study.grid import read_study
from flrsp.experiments.study.report import finding_of, write_study_report
from flrsp.experiments.study.results import Outcome
from flrsp.experiments.study.summary import summarise, write_summary
from flrsp.experiments.study.tuning import Row
from flrsp.storage.documents import write_document
from flrsp.storage.run_facts import RunFacts

SPEC = ModelSpec(name="resnet18", classes=10, image_size=32, mean=(0, 0, 0), std=(1, 1, 1))
TEN_CLASSES = RunFacts(classes=tuple("0123456789"), model=SPEC, shared_values=1)
STUDY = r"""
name = "../a b"
seeds = [0, 1, 2]
tune = "lr-scale"
baseline = "masked"
settings.validation = 0.1
grid.method = [{ name = '[x] $\input{a}_%', mask-rate = 0 }, { name = "masked", mask-rate = 0.5 }]
grid.lr-scale = [1, 2, 4]
"""


@pytest.fixture
def outcomes(tmp_path):
    """On the validation images the best scale is 2 unmasked and 4 masked; on the test images, 1."""
    (tmp_path / "study.toml").write_text(STUDY)
    found = []
    for cell in read_study(str(tmp_path / "study.toml"), {}):
        settings, folder = cell.settings, CellFolder(cell, tmp_path)
        folder.run.path.mkdir(parents=True)
        folder.run.report.touch()
        write_document(folder.run.facts_file, TEN_CLASSES)
        row = {
            "round": 1,
            "seconds": 1,
            "clients": 4,
            "upload_bytes": 8_000_000 * (1 - settings.mask_rate),
            "accuracy": 0.9 - 0.1 * settings.lr_scale + 0.01 * settings.seed,
            "validation_accuracy": 0.5 + 0.1 * (settings.lr_scale == 2 + 4 * settings.mask_rate),
        }
        found.append(Outcome(folder, [row], None))
    return found


def test_tuning_looks_only_at_validation_and_seeds_give_an_interval(outcomes, tmp_path):
    write_summary(summarise(outcomes), tmp_path / "summary.csv")
    with (tmp_path / "summary.csv").open() as file:
        plain, masked = csv.DictReader(file)
    assert (plain["tuned"], plain["tuned_at_edge"]) == ("2", "False")
    assert (masked["tuned"], masked["tuned_at_edge"]) == ("4", "True")
    assert float(plain["accuracy"]) == pytest.approx(0.71)
    students_t = 4.303  # from a table, for 95% and two degrees of freedom
    assert float(plain["accuracy_margin"]) == pytest.approx(students_t * 0.01 / 3**0.5, rel=1e-3)
    assert [float(row["bytes_an_upload"]) for row in (plain, masked)] == [2e6, 1e6]


def test_a_difference_pairs_the_seeds(outcomes):
    (plain, masked), *_ = summarise(outcomes).values()
    assert plain.figures["difference"] == pytest.approx(0.2)
    assert plain.figures["difference_margin"] == pytest.approx(0)  # a seed moves both alike
    assert masked.figures["difference"] is None


@pytest.mark.parametrize(
    ("accuracies", "tried", "best"),
    [
        ([1, 2, 3, 4, 3, 2, 1], {2, 3, 4}, 3),
        ([1, 2, 3, 4, 5, 6, 1], {2, 3, 4, 5, 6}, 5),
        ([7, 6, 5, 4, None, None, None], {0, 1, 2, 3, 4}, 0),
        ([1, 1, 1, 1, 1, 1, 1], {2, 3, 4}, 3),
        ([2, 1], {0, 1}, 0),
        ([3, 4, 2, 0.1, 0.2, 0.3, 0.4, 0.1, 0.1], {0, 1, 2, 3, 4, 5, 6}, 1),  # below 1 is chance
        ([1, 2, None, None, None, None, None], {0, 1, 2, 3, 4, 5}, 1),
        ([0.1, 0.1, 0.2, 0.1, 0.1], {0, 1, 2, 3, 4}, 2),
    ],
)
def test_the_search_walks_uphill_on_one_seed_and_then_runs_the_others(accuracies, tried, best):
    points = []
    for place, accuracy in enumerate(accuracies):
        result = {"summary": {"validation_accuracy": accuracy}, "has_learnt": (accuracy or 0) >= 1}
        points.append([SimpleNamespace(at=(place, seed), **result) for seed in (0, 1)])
    row, ran = Row({}, points), set()
    for _ in accuracies:
        ran.update([each.at for each in row.needed(lambda each: each.at in ran)])
    assert ran == {(place, 0) for place in tried} | {(best, 1)}


@pytest.mark.parametrize(("accuracy", "learnt"), [(None, False), (0.11, False), (0.14, True)])
def test_a_trial_has_learnt_if_it_clearly_beats_guessing(outcomes, accuracy, learnt):
    trial = outcomes[0]
    metrics = [trial.metrics[0] | {"validation_accuracy": accuracy}]
    assert replace(trial, metrics=metrics).has_learnt == learnt


def test_a_trial_that_diverged_does_not_make_a_whole_study_look_unfinished(outcomes, tmp_path):
    trial = outcomes[0].folder
    trial.run.report.unlink()
    trial.error.write_text("It holds NaN.")
    outcomes[0] = Outcome(trial, [], None)
    write_study_report(outcomes, summarise(outcomes), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "17 of 17 cells have finished" in page
    assert "a further 1 failed" in page
    assert "It holds NaN." in page
    assert "Failed cells" not in page


def test_the_agenda_runs_each_needed_cell_once_and_finishes_a_row_first(outcomes, monkeypatch):
    results = {each.folder.path: each for each in outcomes}
    monkeypatch.setattr(Outcome, "read", lambda folder: results[folder.path])
    for each in outcomes:
        each.folder.run.report.unlink()
    agenda, ran = Agenda([Outcome(each.folder, [], None) for each in outcomes]), []
    while agenda.waiting:
        folder = agenda.waiting.popleft()
        ran.append((folder.cell.settings.lr_scale, folder.cell.settings.seed))
        agenda.end(folder)
    trials = [(2, 0), (1, 0), (4, 0)]
    assert ran == [*trials, (2, 1), (2, 2), *trials, (4, 1), (4, 2)]
    assert len(agenda.needed) == len(ran)


def test_the_finding_names_a_large_loss_even_if_its_interval_is_wide(outcomes):
    (plain, masked), *_ = summarise(outcomes).values()
    unsure = replace(plain, labels={"mask-rate": "0.8"})
    unsure.figures.update(difference=-0.13, difference_margin=0.33)
    finding = finding_of([plain, unsure, masked])
    assert "from -13.0 ± 33.0 (mask-rate=0.8) to +20.0 ± 0.0" in finding
    assert "1 of 2 differences exceed" in finding
    assert "Accuracy runs from 51.0 ± 2.5% (masked)" in finding_of(
        [replace(plain, baseline=None), masked]
    )


def test_each_algorithm_has_its_own_figure_and_one_score_still_shows_its_range(tmp_path):
    (tmp_path / "study.toml").write_text("seeds = [0, 1]\ngrid.algorithm = ['fedsgd', 'fedavg']")
    outcomes = []
    for cell in read_study(str(tmp_path / "study.toml"), {}):
        rounds = [1, 2] if cell.settings.algorithm == "fedsgd" else [1]
        row = {"seconds": 1, "clients": 1, "upload_bytes": 1, "accuracy": cell.settings.seed / 2}
        folder = CellFolder(cell, tmp_path)
        folder.run.path.mkdir(parents=True)
        folder.run.report.touch()
        outcomes.append(Outcome(folder, [row | {"round": number} for number in rounds], None))
    charts = dict(charts_of(*summarise(outcomes).values()))
    assert list(charts) == ["accuracy-fedsgd", "accuracy-fedavg"]
    curve, once = (figure.axes[0] for figure in charts.values())
    assert curve.lines[0].get_xydata().tolist() == [[1, 25], [2, 25]]
    assert once.collections[0].get_segments()[0][:, 1].tolist() == [0, 50]


def test_names_stay_text_in_paths_figures_and_latex(outcomes, tmp_path):
    write_study_report(outcomes, summarise(outcomes), tmp_path)
    figures = sorted(file.name for file in (tmp_path / "figures").iterdir())
    assert figures == [f"a-b-{k}.{s}" for k in ("accuracy", "upload") for s in ("pdf", "png")]
    assert "(masked), accuracy in points is +20.0 ± 0.0" in (tmp_path / "report.html").read_text()
    table = (tmp_path / "tables/a-b.tex").read_text()
    assert r"{[}x{]} \$\textbackslash{}input\{a\}\_\% & 71.0 $\pm$ 2.5 & +20.0" in table
    assert "& 2 & 2 & 3 of 3" in table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_a_table_and_a_figure_compile(outcomes, tmp_path):
    write_study_report(outcomes, summarise(outcomes), tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{graphicx}\begin{document}\input{tables/a-b}"
        r"\includegraphics{figures/a-b-accuracy}\end{document}"
    )
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, check=True)
    assert (tmp_path / "paper.pdf").stat().st_size > 0
