"""A deployment kit with images, and its real sites' logic in this process."""

import json

import tomli_w
from safetensors.torch import load_file

from flrsp.clients.handlers import reply_to
from flrsp.clients.node import Node
from flrsp.clients.site.role import AtSite
from flrsp.data.dataset import load
from flrsp.data.export import write_images
from flrsp.data.partition import partition
from flrsp.data.photos import CLASSES
from flrsp.experiments.deployment.kit import Address, write_kit
from flrsp.experiments.run.serving import serve_run
from flrsp.experiments.run.start import reopen_run, start_run
from flrsp.sealing.secret import Secret
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder
from flrsp.storage.site_folder import SiteFolder
from tests.support.federations import LocalGrid, tiny

ON_SITES = {"dataset": "sites", "classes": ",".join(CLASSES), "image-size": 32, "max-train": ""}
TRUSTING = {"min-images": 2, "approval": "automatic"}


def write_partitions(folders, changes=None):
    """Give each site what the simulated client of its number holds, and part of the test set."""
    settings = tiny({"clients": len(folders)} | (changes or {}))
    dataset = load(settings, 32)
    for number, (folder, own) in enumerate(zip(folders, partition(dataset, settings), strict=True)):
        write_images(folder, dataset, own, dataset.test[number :: len(folders)])


def set_policy(folder, policy):
    values = {"name": folder.path.name, "data": "images"} | policy
    folder.config.write_text(tomli_w.dumps(values))


def equip(kit, names, policy=TRUSTING, changes=None):
    """Give the kit's sites images, a policy and one secret."""
    sites, secret = {name: SiteFolder(kit / "sites" / name) for name in names}, Secret.new()
    write_partitions([site.path / "images" for site in sites.values()], changes)
    for site in sites.values():
        set_policy(site, policy)
        secret.write(site.secret)
    return sites


def receipts(folder, what=None):
    lines = folder.receipts.read_text().splitlines() if folder.receipts.exists() else []
    return [row for row in map(json.loads, lines) if what in (None, row["what"])]


def model_at(folder):
    (file,) = folder.path.glob("models/*/model.safetensors")
    return load_file(file)


class LocalSites:
    def __init__(self, root, names="012", changes=None):
        self.root, self.server = root, ServerFolder(root / "kit/server")
        write_kit(root / "kit", Address.parse({"host": "127.0.0.1"}), list(names))
        self.folders = equip(root / "kit", names, changes=changes)
        self.nodes, self.offline = {}, set()
        for name in names:
            self.restart(name)

    def restart(self, name):
        """It forgets all that is not on its disk."""
        self.nodes[name] = Node(AtSite(self.folders[name]))

    def grid(self, tamper=None):
        def app(message, context):
            return reply_to(message, self.nodes[context.node_config["name"]], context.node_id)

        grid = LocalGrid([{"name": name} for name in self.folders], tamper, app)
        names = {node: config["name"] for node, config in grid.nodes.items()}
        grid.get_node_ids = lambda: [node for node in names if names[node] not in self.offline]
        self.server.write_nodes(names)
        return grid

    def start(self, changes=None):
        run = RunFolder(self.root / f"run-{len(list(self.root.glob('run-*')))}")
        settings = tiny(ON_SITES | {"clients": len(self.folders)} | (changes or {}))
        return run, start_run(settings, run)

    def train(self, changes=None, tamper=None):
        run, prepared = self.start(changes)
        serve_run(self.grid(tamper), run, prepared, self.server)
        return run

    def resume(self, run, tamper=None):
        serve_run(self.grid(tamper), run, reopen_run(run), self.server)
        return run
