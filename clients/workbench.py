"""What is slow to set up for a job, and so is kept between its messages."""

from collections.abc import Sequence
from functools import partial

from flrsp.clients.training.trainer import Trainer
from flrsp.config.job import Job
from flrsp.data.dataset import Dataset
from flrsp.data.store import ImageStore
from flrsp.defences.chain import Chain
from flrsp.model.backbone import Examiner, frozen_backbone
from flrsp.model.build import build
from flrsp.model.network import Network
from flrsp.plugins import find_plugin
from flrsp.tensors import pick_device


class Workbench:
    """The model and the images on their device. It holds nothing that a client learned, so the
    simulated clients of one worker use it in turn."""

    def __init__(
        self, job: Job, dataset: Dataset, device: str, plugins: Sequence[str], graphs: bool = False
    ):
        """`graphs` asks for CUDA graphs, if the device is a GPU."""
        self.job = job
        self.network = Network.for_job(job, build(job.model, plugins), pick_device(device))
        network = self.network
        self.trainer = Trainer(network, job.training, graphs=graphs and network.weights.is_cuda)
        self.store = ImageStore(dataset, network.device)
        self.backbone = frozen_backbone(network)
        if self.backbone:
            self.head_trainer = Trainer(network, job.training, self.backbone.head)
        test = partial(self.store.batches, dataset.test, job.model.image_size)
        self.examiner = Examiner(network, self.backbone, test)
        own = [find_plugin("defence", label, plugins) for label in job.training.defence]
        self.defences = Chain(job.training, own)
