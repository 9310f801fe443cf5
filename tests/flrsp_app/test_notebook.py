import nbformat
import pytest
from nbclient import NotebookClient

from flrsp.errors import BadInputError
from flrsp_app.notebook import audit, run, study
from tests.support.processes import PATIENCE, ROOT


@pytest.mark.flower
def test_the_example_notebook_runs_and_shows_tables_and_pictures(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    NotebookClient(notebook, timeout=PATIENCE).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [kind for output in outputs for kind in output.get("data", ())]
    assert (shown.count("text/html"), shown.count("image/png")) == (3, 2)


def test_mistakes_are_refused_before_anything_starts(tmp_path):
    with pytest.raises(BadInputError, match="Did you mean 'mask-rate'"):
        run(tmp_path / "run", maskrate=0.5)
    with pytest.raises(BadInputError, match="holds no captures"):
        audit(tmp_path, tmp_path / "audit", budget=1)
    with pytest.raises(BadInputError, match="no part 'nope'"):
        study("claims", tmp_path / "study", parts="nope")
    assert not list(tmp_path.iterdir())
