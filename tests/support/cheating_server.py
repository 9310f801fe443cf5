"""A ServerApp that cheats in every way we know, against the sites of a test's own kit.

It holds the real server's keys. It also plays the sites' owners, where a cheat needs an approval,
and a peer with a site's key. What each cheat got is written to the file `out`.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Message
from flwr.serverapp import ServerApp
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supernode.fleet_http_connection import http_request_response

from flrsp.clients.site.approval import decide
from flrsp.clients.site.images import holdings_at
from flrsp.experiments.audit.sealed import looks_uniform
from flrsp.experiments.deployment.kit import Address
from flrsp.experiments.run.start import start_run
from flrsp.experiments.runtime.flower_pauses import retry_pulls_sooner
from flrsp.messages import sealed_reply
from flrsp.messages.signing import Signer
from flrsp.model.pixels import preprocess
from flrsp.sealing.envelope import Envelope
from flrsp.sealing.fixed_point import word_count
from flrsp.sealing.parcel import Contents, Parcel, SealedSum
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder
from flrsp.storage.site_folder import SiteFolder
from flrsp.storage.tensor_files import digest
from flrsp.strategies.exchange import SiteMailbox, answer_in
from flrsp.strategies.instructions import Instructor
from flrsp.updates import wire
from flrsp.updates.sum import Sum
from tests.support.federations import tiny
from tests.support.processes import wait_until
from tests.support.sites import ON_SITES, receipts

app = ServerApp()
ONE_BATCH = {"algorithm": "fedsgd", "batchnorm": "frozen", "augment": "none"}
TOTAL = 1000
"""More than any round's weight."""


class Cheat:
    """One job, and a way to send any message about it."""

    def __init__(self, grid, kit, changes=None, approved_by="01"):
        self.grid, self.server = grid, ServerFolder(kit / "server")
        self.nodes = {name: node for node, name in self.server.nodes().items()}
        run = RunFolder(kit / f"cheat-{len(list(kit.glob('cheat-*')))}")
        self.prepared = start_run(
            tiny(ON_SITES | {"clients": 2, "quorum": 2} | (changes or {})), run
        )
        self.job, self.first = self.prepared.job, self.prepared.first_broadcast().weights
        self.sites = {name: SiteFolder(kit / "sites" / name) for name in self.nodes}
        signer = Signer.read(self.server.key, self.server.certificate)
        self.instructor = Instructor(self.job, signer, timeout=300)
        for name in approved_by:
            decide(self.sites[name], self.job, "approved")

    def message(self, site, number=1, parcel=None, kind="train"):
        packed = self.instructor.pack(parcel or Parcel.plain(number - 1, self.first))
        return self.instructor.message(kind, self.nodes[site], number, packed, total=TOTAL)

    def ask(self, *arguments, **options):
        (reply,) = SiteMailbox(self.grid).exchange([self.message(*arguments, **options)], 300)
        return answer_in(reply)

    def summed(self, replies, number=1, offset=0):
        layout, envelopes = self.prepared.layout, []
        total = Sum(word_count(layout), sealed=True)
        for reply in replies:
            text = reply[sealed_reply.HEADER][sealed_reply.ENVELOPE]
            envelopes.append(Envelope.model_validate_json(text))
            total.add(envelopes[-1].around(words_in(reply), self.job, layout), 1)
        total.numerator[:10] += np.uint32(offset)
        about = SealedSum(round=number, after=number - 1, envelopes=tuple(envelopes))
        return Parcel(Contents(round=number, sums=(about,)), {about.array: total.numerator})


def words_in(reply):
    return wire.decode_vector(reply[sealed_reply.RECORD][sealed_reply.WORDS], "uint32")


def told(answer):
    return answer if isinstance(answer, str) else "AN UPDATE"


def subtraction(new):
    """Batches of 8 and of 9 under one seed. Their difference used to be one image's gradient."""
    jobs = [new(ONE_BATCH | {"batch-size": size}) for size in (8, 9)]
    words = [words_in(job.ask("0")) for job in jobs]
    shortest = min(map(len, words))
    plain = [new(ONE_BATCH | {"batch-size": size, "sealed": False}) for size in (8, 9)]
    fewer, more = (wire.decode_update(job.ask("1")) for job in plain)  # site 1 allows unsealed
    both = fewer.mask() & more.mask()
    difference = (9 * more.dense() - 8 * fewer.dense())[both]
    misses = [
        np.linalg.norm(difference - g[both]) / np.linalg.norm(g[both]) for g in gradients(plain[0])
    ]
    return {
        "unsealed": told(plain[0].ask("0")),
        "sealed_difference_is_uniform": looks_uniform(words[0][:shortest] - words[1][:shortest]),
        "nearest_image": float(min(misses)),
    }


def gradients(cheat):
    own, model = holdings_at(cheat.sites["1"].site(), cheat.job), cheat.prepared.model.eval()
    for index in own.train:
        logits = model(preprocess(torch.tensor(own.dataset.images[[index]]), cheat.job.model))
        loss = F.cross_entropy(logits, torch.tensor(own.dataset.labels[[index]]))
        yield torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, model.parameters())]
        ).numpy()


def unapproved(new):
    cheat, approved = new(approved_by=""), new()
    training = approved.job.training.but({"batch-size": 4})
    approved.instructor.job = approved.job.model_copy(update={"training": training})
    return [told(cheat.ask("0")), told(approved.ask("0"))]


def asked_twice(new):
    sealed, plain = new(), new({"sealed": False})
    digests = [digest(words_in(sealed.ask("0"))) for _ in range(2)]
    plain.ask("1")
    return {
        "same_bytes": digests[0] == digests[1],
        "other_weights": told(plain.ask("1", parcel=Parcel.plain(0, plain.first * 2))),
    }


def false_sums(new):
    found = {}
    for name in ("honest", "offset", "too_few"):
        cheat = new({"rounds": 3})
        replies = [cheat.ask(site) for site in "01"]
        parcel = cheat.summed(replies[: 1 if name == "too_few" else 2], offset=name == "offset")
        answer = cheat.ask("0", 2, parcel)
        found[name] = told(answer)
        if name == "honest":
            found["replayed"] = told(cheat.ask("0", 3, cheat.summed([answer, replies[1]], 2)))
        if name == "offset":
            found["honest_afterwards"] = told(cheat.ask("0", 2, cheat.summed(replies)))
    crafted = new()
    found["crafted_start"] = told(crafted.ask("0", parcel=Parcel.plain(0, crafted.first + 1)))
    return found


def second_dp_run(new):
    private = {"dp-epsilon": 7, "rounds": 1}
    return [told(new(private).ask("0")) for _ in range(2)]


def forged(new):
    """Site 2 sends site 0 messages in the server's name, about a job that site 0 has approved."""
    cheat = new()
    victim, peer = cheat.sites["0"], cheat.sites["2"]
    passed_on, altered, unsigned = cheat.message("2"), cheat.message("0"), cheat.message("0")
    altered.content["arrays"] = cheat.instructor.pack(Parcel.plain(0, cheat.first * 2)).record
    key, certificate = load_ssh_private_key(peer.key.read_bytes(), None), cheat.instructor.signer
    unsigned.content["config"].update(
        replace(certificate, key=key).signature(unsigned.content["config"])
    )
    address, before = Address.read(peer.path, "node.key"), len(receipts(victim))
    where, keys = f"{address.host}:{address.port}", (key, key.public_key())
    with http_request_response(where, False, peer.authority.read_bytes(), keys) as connection:
        _, _, send, _, _, _, push_object, _ = connection
        for content in (passed_on.content, altered.content, unsigned.content):
            message = Message(content, cheat.nodes["0"], "train")
            message.metadata.__dict__["_message_id"] = message.object_id
            wanted, session = send(message, get_object_tree(message), 0)
            for name, part in get_all_nested_objects(message).items():
                if name in wanted:
                    push_object(message.metadata.run_id, session, name, part.deflate())
    wait_until(lambda: len(receipts(victim)) == before + 3)
    return [receipt["readable"].get("reason", "AN UPDATE") for receipt in receipts(victim)[before:]]


@app.main()
def main(grid, context):
    retry_pulls_sooner()
    kit = Path(context.run_config["kit"])
    wait_until(lambda: len(list(grid.get_node_ids())) >= 2)

    def new(changes=None, **options):
        return Cheat(grid, kit, changes, **options)

    cheats = (subtraction, unapproved, asked_twice, false_sums, second_dp_run, forged)
    Path(context.run_config["out"]).write_text(json.dumps({c.__name__: c(new) for c in cheats}))
