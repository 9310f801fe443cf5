"""What is slow to set up for a job, and so is kept between its messages."""

from collections.abc import Sequence

from flrsp.clients.training.trainer import Trainer
from flrsp.config.job import Job
from flrsp.data.dataset import Dataset
from flrsp.data.store import ImageStore
from flrsp.defences.chain import Chain
from flrsp.model.build import build
from flrsp.model.network import Network
from flrsp.plugins import find_plugin
from flrsp.tensors import pick_device


class Workbench:
    """The model and the images on their device. It holds nothing that a client learned, so the
    simulated clients of one worker use it in turn."""

    def __init__(self, job: Job, dataset: Dataset, device: str, plugins: Sequence[str]):
        self.job = job
        self.network = Network.for_job(job, build(job.model, plugins), pick_device(device))
        self.trainer = Trainer(self.network, job.training)
        self.store = ImageStore(dataset, self.network.device)
        own = [find_plugin("defence", label, plugins) for label in job.training.defence]
        self.defences = Chain(job.training, own)
