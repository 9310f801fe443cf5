"""Apps of the kinds that people really have get the right verdict on two images a client."""

import pytest
import torch
import torch.nn.functional as F
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torchvision.transforms import v2

from flrsp.errors import BadInputError
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.runs import audit_run
from flrsp.storage.run_folder import RunFolder
from flrsp_app.api import Tap
from tests.support.federations import LocalGrid, simulated_nodes
from tests.support.other_apps import write_photos
from tests.support.updates import photos, strided


class Quickstart(nn.Module):
    """The LeNet of PyTorch's tutorial, as Flower's quickstart has it."""

    def __init__(self, classes=10):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(3, 6, 5), nn.Conv2d(6, 16, 5)
        self.pool = nn.MaxPool2d(2, 2)
        self.fc1, self.fc2, self.fc3 = (
            nn.Linear(400, 120),
            nn.Linear(120, 84),
            nn.Linear(84, classes),
        )

    def forward(self, x):
        x = self.pool(F.relu(self.conv2(self.pool(F.relu(self.conv1(x))))))
        return self.fc3(F.relu(self.fc2(F.relu(self.fc1(x.view(-1, 400))))))


def fixed_backbone():
    torch.manual_seed(7)
    return strided()


def one_logit():
    return nn.Sequential(*strided()[:-1], nn.Linear(192, 1))


def everything(state):
    return state


def audited(
    tmp_path, name, shared=everything, augment=lambda x: x, count="num-examples", side=32, budget=4
):
    model_of, images = globals()[name], torch.tensor(photos(side)[:2]) / 255
    app = ClientApp()

    @app.train()
    def train(message, context):
        model = model_of()
        state = model.state_dict()
        for tensor, sent in zip(
            shared(state).values(), message.content["arrays"].values(), strict=True
        ):
            tensor.copy_(torch.tensor(sent.numpy()))
        logits = model(torch.stack([augment(image) for image in images]))
        if logits.shape[1] == 1:
            F.binary_cross_entropy_with_logits(logits[:, 0], torch.tensor([0.0, 1.0])).backward()
        else:
            F.cross_entropy(logits, torch.tensor([1, 2])).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        records = {"arrays": ArrayRecord(shared(state)), "metrics": MetricRecord({count: 2})}
        return Message(RecordDict(records), reply_to=message)

    torch.manual_seed(0)
    one = {"min_train_nodes": 1, "min_available_nodes": 1, "fraction_evaluate": 0}
    tapped = Tap(FedAvg(weighted_by_key=count, **one), tmp_path / "captures", [1])
    tapped.start(
        LocalGrid(simulated_nodes(1), app=app), ArrayRecord(shared(model_of().state_dict())), 1
    )
    typed = {
        "model": f"tests.experiments.test_other_models:{name}",
        "image-size": side,
        "mean": "0,0,0",
        "std": "1,1,1",
        "batch-size": 2,
        "originals": write_photos(tmp_path / "originals", photos(side)[:2]),
        "strangers": write_photos(tmp_path / "strangers", photos(side)),
    }
    options = AuditOptions.parse({"budget": budget, "example": False, "attacks": "span"})
    return audit_run(RunFolder(tmp_path), tmp_path / "audit", options, typed=typed)


def without_batchnorm(state):
    return {
        name: t for name, t in state.items() if name.partition(".")[0] not in ("1", "5", "8", "11")
    }


def numbered(state):
    return {str(number): tensor for number, tensor in enumerate(state.values())}


@pytest.mark.parametrize(
    "case",
    [
        {
            "name": "strided",
            "augment": v2.Compose([v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(1)]),
        },
        {"name": "strided", "shared": without_batchnorm},
        {"name": "strided", "shared": numbered},
        {"name": "one_logit"},
    ],
    ids=["crops and flips", "keeps BatchNorm", "NumPyClient", "one logit"],
)
def test_it_leaks(tmp_path, case):
    audit = audited(tmp_path, **case)
    assert (audit.verdict, audit.findings[0].images) == ("leaks", 2)


def test_a_model_that_calls_view_and_counts_under_another_key_gets_a_verdict(tmp_path):
    audit = audited(tmp_path, "Quickstart", count="images", budget=0.2)
    assert audit.verdict != "no-leak-found"
    assert [(finding.images, finding.problem) for finding in audit.findings] == [(2, "")]
    assert all(rung.attempts and not rung.problem for rung in audit.controls[1].ladder)


def head(state):
    return {name.removeprefix("15."): t for name, t in state.items() if name.startswith("15.")}


def test_an_app_that_shares_only_its_head_is_never_called_clean(tmp_path):
    audit = audited(tmp_path, "fixed_backbone", head, budget=0.2)
    assert audit.verdict != "no-leak-found"
    assert audit.findings[0].attempts


def test_a_backbone_that_the_auditor_does_not_have_is_refused(tmp_path):
    with pytest.raises(BadInputError, match="draws it at random"):
        audited(tmp_path, "strided", head)
