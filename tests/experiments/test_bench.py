import pytest

from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.bench.workloads import Workload
from tests.support.federations import TINY


def test_a_line_gives_medians_their_ratio_and_its_range():
    line = str(Comparison("round", [1, 2, 4], "stock", [5, 6, 8]))
    assert line == "| round | 2 s | stock | 6 s | 3.00 (1.25 to 8.00) |"


@pytest.mark.flower
def test_the_peers_do_the_same_rounds(tmp_path):
    job = Workload(tmp_path, TINY | {"rounds": 3})
    assert job.steps == 3
    assert len(job.stock()) == len(job.bare()) == 2
