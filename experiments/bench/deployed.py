"""A round over TLS on loopback, with a real SuperLink and three SuperNodes."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from flrsp.config.settings import Settings
from flrsp.data.export import write_images
from flrsp.experiments.bench.comparison import Comparison
from flrsp.experiments.bench.workloads import BASE, Workload, seconds
from flrsp.experiments.deployment.kit import Address, write_kit
from flrsp.experiments.deployment.server import running_server
from flrsp.experiments.run.launcher import launch
from flrsp.experiments.run.preparation import start_run
from flrsp.experiments.runtime.environment import private_home
from flrsp.experiments.runtime.processes import await_port, free_port, kept
from flrsp.storage.files import write_text
from flrsp.storage.run_folder import RunFolder

JOB = {"model": "resnet34", "image-size": 32, "clients": 3, "rounds": 4}


def deployment(scratch: Path) -> Iterator[Comparison]:
    job = Workload(scratch, JOB | {"max-train": 384})
    kit, port, log = job.folder / "kit", free_port(), job.folder / "parties.log"
    local = {"host": "127.0.0.1", "listen": "127.0.0.1", "port": port, "control-port": free_port()}
    write_kit(kit, Address.parse(local), list("012"))
    with ExitStack() as parties:

        def start(*arguments: str) -> None:
            command = [sys.executable, "-c", "from flrsp_app.cli import main; main()", *arguments]
            await_port(
                port,
                parties.enter_context(kept(command, *parties.enter_context(private_home()), log)),
                log,
            )

        start("serve", str(kit / "server"))
        for number, own in enumerate(job.shares):
            site = kit / "sites" / str(number)
            write_images(site / "images", job.dataset, own, job.dataset.test)
            write_text(site / "site.toml", f'name = "{number}"\ndata = "images"\nmin-images = 1\n')
            start("join", str(site))
        run, sites = (
            RunFolder(job.folder / "deployed"),
            {"dataset": "sites", "classes": job.dataset.classes},
        )
        start_run(Settings.parse(BASE | JOB | sites), run)
        with running_server(kit / "server") as link:
            launch(
                link, run, lambda row: None, components={"clientapp": "flrsp_app.client:site_app"}
            )
            stock = job.stock_on(link)
    rows = run.metrics()[0][1:]
    yield Comparison(
        "Deployed round, ResNet34, 3 sites", seconds(rows), "stock Flower", stock["seconds"]
    )
    uploads = [round(row["upload_bytes"] / 1e6) for row in rows]
    yield Comparison(
        "Its uploads", uploads, "stock Flower", [round(stock["upload_bytes"] / 1e6)], "MB"
    )
