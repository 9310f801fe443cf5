"""A sealed round over TLS on loopback, with a real SuperLink and three sites."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import torch

from flrsp.config.settings import Settings
from flrsp.data.export import write_images
from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.bench.starting import FLRSP
from flrsp.experiments.bench.workloads import BASE, Workload
from flrsp.experiments.deployment.kit import Address, write_kit
from flrsp.experiments.deployment.launch import launch_on_sites
from flrsp.experiments.deployment.server import running_server
from flrsp.experiments.deployment.site_host import GOODBYE_SECONDS
from flrsp.experiments.run.start import start_run
from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import await_port, free_port, kept
from flrsp.sealing.secret import Secret
from flrsp.storage.files import write_text
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder
from flrsp.storage.site_folder import SiteFolder

JOB = {"model": "resnet34", "image-size": 32, "clients": 3}
ROUNDS, STOCK_ROUNDS = 8, 4
POLICY = 'name = "{name}"\ndata = "images"\nmin-images = 1\napproval = "automatic"\n'


def deployment(scratch: Path) -> Iterator[Comparison]:
    job = Workload(scratch, JOB | {"max-train": 384, "rounds": STOCK_ROUNDS})
    kit, port, log = job.folder / "kit", free_port(), job.folder / "parties.log"
    local = {"host": "127.0.0.1", "listen": "127.0.0.1", "port": port, "control-port": free_port()}
    write_kit(kit, Address.parse(local), list("012"))
    server, secret = ServerFolder(kit / "server"), Secret.new()
    sites = [SiteFolder(kit / "sites" / name) for name in "012"]
    for site, own in zip(sites, job.shares, strict=True):
        write_images(site.path / "images", job.dataset, own, job.dataset.test)
        write_text(site.config, POLICY.format(name=site.path.name))
        secret.write(site.secret)

    def start(parties: ExitStack, command: list[str]) -> None:
        home, environment = parties.enter_context(private_home())
        # The sites share one machine here. With more threads than cores, both kinds crawl.
        environment["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // len(sites)))
        process = parties.enter_context(kept(command, home, environment, log, 2 * GOODBYE_SECONDS))
        await_port(port, process, log)

    run, ended = RunFolder(job.folder / "deployed"), list[float]()
    on_sites = {"dataset": "sites", "classes": job.dataset.classes, "rounds": ROUNDS}
    start_run(Settings.parse(BASE | JOB | on_sites), run)
    with ExitStack() as serving:
        start(serving, [*FLRSP, "serve", str(server.path)])
        with ExitStack() as ours:
            for site in sites:
                start(ours, [*FLRSP, "join", str(site.path)])
            launch_on_sites(server, run, lambda row: ended.append(time.perf_counter()))
        with ExitStack() as theirs, running_server(server) as link:
            for site in sites:
                start(theirs, _stock_supernode(site, port))
            stock = job.stock_on(link)
    # From the end of one round to that of the next, with its checkpoint. The last also evaluates.
    seconds = [end - start for start, end in pairwise(ended[:-1])]
    work = "Sealed round, ResNet34, 3 sites"
    yield Comparison(work, seconds, "stock Flower", stock["seconds"])
    uploads = [round(row["upload_bytes"] / 1e6) for row in run.metrics()[0]]
    dense = round(stock["upload_bytes"] / 1e6)
    yield Comparison("Its uploads", uploads, "stock Flower", [dense], "MB")


def _stock_supernode(site: SiteFolder, port: int) -> list[str]:
    """As in Flower's docs: it runs the server's bundle, in a new process for each message."""
    return [
        *("flower-supernode", "--superlink", f"127.0.0.1:{port}"),
        *("--root-certificates", str(site.authority)),
        *("--auth-supernode-private-key", str(site.key)),
        *("--host", "127.0.0.1", "--port", str(free_port())),
        *("--node-config", f"partition-id={site.path.name}"),
    ]
