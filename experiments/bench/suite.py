"""Which benchmarks there are, and which of them this machine can run."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch

from flrsp.errors import BadInputError, nearest
from flrsp.experiments.bench import (
    attack,
    deployed,
    parts,
    private,
    rounds,
    scaling,
    sealing,
    starting,
)
from flrsp.experiments.bench.comparison import HEADER, Comparison
from flrsp.experiments.deployment.proxy import find_nginx

CASES: dict[str, Callable[[Path], Iterator[Comparison]]] = {
    "startup": starting.startup,
    "codec": parts.codec,
    "fedsgd": rounds.fedsgd,
    "idle": rounds.idle,
    "fedavg": rounds.fedavg,
    "frozen": rounds.frozen,
    "dp": private.dp,
    "gpu": rounds.gpu,
    "clients": scaling.clients,
    "long": scaling.long_run,
    "audit": attack.audit,
    "deployment": deployed.deployment,
    "sealing": sealing.sealing,
}


def run_benchmarks(names: Sequence[str], say: Callable[[str], None]) -> None:
    """Print a Markdown table, each line as soon as it has been measured."""
    if unknown := [name for name in names if name not in CASES]:
        raise BadInputError(f"There is no benchmark '{unknown[0]}'. {nearest(unknown[0], CASES)}")
    needs = {
        "gpu": ("a GPU", torch.cuda.is_available()),
        "audit": ("the package breaching", find_spec("breaching")),
        "sealing": ("the package tenseal", find_spec("tenseal")),
        "deployment": ("nginx", find_nginx()),
    }
    missing = {name: what for name, (what, there) in needs.items() if not there}
    gpu = f" and {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    say(f"PyTorch {torch.__version__} on {torch.get_num_threads()} cores{gpu}\n\n{HEADER}")
    for name in names or CASES:
        if name in missing:
            say(f"| {name}: not run, it needs {missing[name]} | | | | |")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for comparison in CASES[name](Path(scratch)):
                say(str(comparison))
