"""Reading a sealed run's model with the sites' secret."""

from collections.abc import Sequence
from pathlib import Path

import torch

from flrsp.errors import BadInputError, SealError
from flrsp.model.build import build
from flrsp.model.model_file import write_model
from flrsp.model.network import Network
from flrsp.sealing.history import History
from flrsp.sealing.replica import Replica
from flrsp.sealing.secret import Secret
from flrsp.storage.files import writing
from flrsp.storage.run_folder import RunFolder


def open_sealed(run: RunFolder, secret_file: Path, out: Path, plugins: Sequence[str]) -> str:
    """Write the model after the last round that opens, and say which that is.

    The folder comes from the server, so only `plugins` are imported, and not what it names.
    """
    job, secret = run.facts().job, Secret.read(secret_file)
    if not job or not job.sealed:
        raise BadInputError(f"{run.path} is not sealed. Its model is {run.model}, once it ends.")
    history = History(run.sealed)
    if any(each.fingerprint != secret.fingerprint for each in history.sums):
        raise BadInputError(f"{secret_file} is not the secret that this run's sites used.")
    network = Network.for_job(job, build(job.model, plugins), torch.device("cpu"))
    replica, problem = Replica(job.model_copy(update={"quorum": 1}), network.layout, secret), ""
    try:
        replica.catch_up(history.parcel_for(None))
    except SealError as error:
        if not replica.round:
            raise
        problem = f" It ends there, because {error}."
    network.load(replica.weights)
    with writing(out):
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_model(out / "model.safetensors", network.model, job.model, job.classes)
    return f"The model after round {replica.round} of {job.training.rounds}.{problem}"
