"""The same job run three ways: by FLRSP, by a stock Flower app and by a bare PyTorch loop."""

import json
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import datasets
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from flrsp.config.settings import Settings
from flrsp.data.partition import partition
from flrsp.errors import FlrspError
from flrsp.experiments.bench import stock_app
from flrsp.experiments.bench.comparison import timed
from flrsp.experiments.run.following import OnRound
from flrsp.experiments.run.simulator import Simulator
from flrsp.experiments.run.start import start_run
from flrsp.experiments.runtime.bundle import flower_table, stage_app
from flrsp.experiments.runtime.machines import this_machine
from flrsp.experiments.runtime.resources import size_clients
from flrsp.experiments.runtime.superlink import SuperLink, private_superlink
from flrsp.storage.run_folder import Row, RunFolder
from flrsp.tensors import pick_device

BASE = {"augment": "none", "lr": 1e-4, "max-test": 16, "eval-every": 1_000_000}
IDLE_COMPONENTS = {"clientapp": "flrsp.experiments.bench.idle_app:app"}
STOCK_COMPONENTS = {
    "serverapp": "flrsp.experiments.bench.stock_app:server",
    "clientapp": "flrsp.experiments.bench.stock_app:client",
}


class Workload:
    """Round 1 warms up, so every method returns the rounds after it."""

    def __init__(self, scratch: Path, changes: dict[str, Any], idle: bool = False):
        self.folder, self.idle = Path(mkdtemp(dir=scratch)), idle
        self.run = RunFolder(self.folder / "run")
        self.prepared = start_run(Settings.parse(BASE | changes), self.run)
        assert self.prepared.dataset is not None
        self.settings, self.dataset = self.prepared.settings, self.prepared.dataset
        self.shares = partition(self.dataset, self.settings)
        self.steps = 0 if idle else self.settings.steps(len(self.shares[0]))

    def ours(self, on_round: OnRound = lambda row: None) -> list[Row]:
        components = IDLE_COMPONENTS if self.idle else {}
        with closing(Simulator(self.settings, components=components)) as simulator:
            return self.ours_on(simulator, on_round)

    def ours_on(self, simulator: Simulator, on_round: OnRound = lambda row: None) -> list[Row]:
        simulator.train(self.run, on_round)
        return self.run.metrics()[0][1:]

    def stock(self, tuned: bool = False) -> list[float]:
        return list(self.stock_record(tuned)["seconds"])

    def stock_record(self, tuned: bool = False) -> dict[str, Any]:
        """With the same Ray resources as ours, in an environment that is not tuned."""
        resources = size_clients(self.settings, self.prepared.layout.size, this_machine())
        workers, threads = resources.cores.workers, resources.cores.threads
        federation = (
            f"num-supernodes={self.settings.clients} init-args-num-cpus={workers * threads} "
            f"client-resources-num-cpus={threads} client-resources-num-gpus={resources.crew.gpus}"
        )
        with private_superlink({}) as link:
            return self.stock_on(link, federation, tuned)

    def stock_on(
        self, link: SuperLink, federation: str = "", tuned: bool = False
    ) -> dict[str, Any]:
        datasets.disable_progress_bars()
        for number, own in enumerate(self.shares):
            images = [
                Image.fromarray(image.transpose(1, 2, 0)) for image in self.dataset.images[own]
            ]
            table = datasets.Dataset.from_dict({"img": images, "label": self.dataset.labels[own]})
            table.save_to_disk(self.folder / str(number))
        out = self.folder / "stock.json"
        out.unlink(missing_ok=True)
        values = self.settings.values() | {
            "data": str(self.folder),
            "out": str(out),
            "steps": self.steps,
            "frozen": bool(self.settings.frozen),
            "tuned": tuned,
        }
        config = {key: values[key] for key in stock_app.CONFIG}
        app = flower_table() | {"components": STOCK_COMPONENTS, "config": config}
        run_id = link.submit(stage_app(link.home / "stock", app), config, federation)
        with link.following(run_id) as follower:
            follower.wait()
        if not out.exists():
            raise FlrspError(f"The stock app failed: {link.failure(run_id)}")
        result: dict[str, Any] = json.loads(out.read_bytes())
        return result | {"seconds": result["seconds"][1:]}

    def bare(self) -> list[float]:
        """Every client's steps in turn on all cores, with no messages and no aggregation."""
        device, settings = pick_device("auto"), self.settings
        model = timm.create_model(settings.model, num_classes=10).to(device).train()
        kind = torch.optim.SGD if self.steps == 1 else torch.optim.AdamW
        optimizer = kind(model.parameters(), lr=1e-4, fused=True)
        images, labels = (
            torch.tensor(a, device=device) for a in (self.dataset.images, self.dataset.labels)
        )

        def one_round() -> None:
            for own in self.shares:
                for batch in torch.tensor(own).split(settings.batch_size)[: self.steps]:
                    optimizer.zero_grad()
                    inputs = F.interpolate(
                        images[batch] / 255, settings.image_size, mode="bilinear"
                    )
                    loss = F.cross_entropy(model(inputs), labels[batch])
                    loss.backward()
                    optimizer.step()
            loss.item()

        return timed(one_round, settings.rounds - 1)


def seconds(rows: list[Row]) -> list[float]:
    return [row["seconds"] for row in rows]
