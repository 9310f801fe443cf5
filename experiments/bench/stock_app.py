"""The peer: dense FedAvg, written the way Flower's PyTorch tutorial writes an app.

With `tuned` it has what its author would try first: a model that is built once, and for FedAvg
autocast and channels-last.
"""

import json
import time
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import timm
import torch
from datasets import load_from_disk
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch.utils.data import DataLoader
from torchvision.transforms import Compose, Normalize, Resize, ToTensor

CONFIG = (
    "data",
    "out",
    "model",
    "image-size",
    "clients",
    "rounds",
    "batch-size",
    "steps",
    "frozen",
    "tuned",
)
client = ClientApp()
server = ServerApp()


@cache
def _partition(folder: str, number: int, image_size: int) -> Any:
    transform = Compose([Resize(image_size), ToTensor(), Normalize([0.5] * 3, [0.5] * 3)])
    images = load_from_disk(f"{folder}/{number}")
    return images.with_transform(lambda rows: rows | {"img": list(map(transform, rows["img"]))})


_cached_model = cache(timm.create_model)


@client.train()
def train(message: Message, context: Context) -> Message:
    config: dict[str, Any] = context.run_config
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = (_cached_model if config["tuned"] else timm.create_model)(
        config["model"], num_classes=10
    )
    mixed = config["tuned"] and config["steps"] > 1
    layout = torch.channels_last if mixed else torch.contiguous_format
    if config["frozen"]:
        model.requires_grad_(False).get_classifier().requires_grad_(True)
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    model.to(device, memory_format=layout).train()
    number = int(context.node_config["partition-id"])
    images = _partition(config["data"], number, config["image-size"])
    kind = torch.optim.SGD if config["steps"] == 1 else torch.optim.AdamW
    optimizer, total = kind(model.parameters(), lr=1e-4), 0.0
    for batch in islice(DataLoader(images, config["batch-size"], shuffle=True), config["steps"]):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, mixed):
            logits = model(batch["img"].to(device, memory_format=layout))
            loss = torch.nn.functional.cross_entropy(logits, batch["label"].to(device))
        loss.backward()
        optimizer.step()
        total += loss.item()
    metrics = MetricRecord({"num-examples": len(images), "train_loss": total})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config: dict[str, Any] = context.run_config
    arrays = ArrayRecord(timm.create_model(config["model"], num_classes=10).state_dict())
    clients, ends = config["clients"], list[float]()
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    result = strategy.start(
        grid, arrays, config["rounds"], evaluate_fn=lambda *_: ends.append(time.time())
    )
    assert len(result.train_metrics_clientapp) == config["rounds"], "a round got no reply"
    seconds = [end - start for start, end in pairwise(ends)]
    record = {"seconds": seconds, "ends": ends[1:], "upload_bytes": clients * arrays.count_bytes()}
    Path(config["out"]).write_text(json.dumps(record))
