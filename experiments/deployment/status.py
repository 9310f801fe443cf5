"""What `flrsp status` says of a server or a site."""

from collections.abc import Iterator
from pathlib import Path

from cryptography import x509

from flrsp.errors import BadInputError, FlrspError, shell_command
from flrsp.experiments.deployment.contact import contact_problem
from flrsp.experiments.deployment.kit import Address
from flrsp.experiments.deployment.server import running_server
from flrsp.sealing.secret import Secret
from flrsp.storage.files import is_locked, read_bytes
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder
from flrsp.storage.site_folder import SiteFolder

Lines = Iterator[str]


def status_of(folder: Path) -> Lines:
    if ServerFolder(folder).key.exists():
        return _server_status(ServerFolder(folder))
    if SiteFolder(folder).key.exists():
        return _site_status(SiteFolder(folder))
    raise BadInputError(f"{folder} is neither the server's folder nor a site's.")


def _server_status(folder: ServerFolder) -> Lines:
    address = Address.read(folder.path, "server.key")
    try:
        with running_server(folder) as link:
            nodes = link.flwr("supernode", "list")["nodes"]
        yield f"Server: serving at {address.host}:{address.port}"
    except FlrspError as error:
        nodes = []
        yield f"Server: {error}"
    ends = x509.load_pem_x509_certificate(read_bytes(folder.certificate)).not_valid_after_utc
    yield f"Certificate: valid until {ends:%Y-%m-%d}"
    names = folder.nodes()
    online = {names.get(int(node["node-id"])) for node in nodes if node["status"] == "online"}
    for name in folder.site_keys():
        yield f"Site {name}: {'online' if name in online else 'offline'}"
    if folder.last_run.exists():
        yield from _run_status(RunFolder(folder.last_run.resolve()))


def _run_status(run: RunFolder) -> Lines:
    rows, is_running = run.metrics()[0], is_locked(run.path)
    state = "running" if is_running else "stopped"
    rounds = f"{len(rows)} of {run.settings().rounds} rounds"
    yield f"Run {run.path}: {'finished' if run.report.exists() else state}, {rounds}"
    for site, cause in (rows[-1].get("left_out", {}) if rows else {}).items():
        yield f"  The last round left out {site}: {cause}"
    for site, cause in (run.waiting() if is_running else {}).items():
        yield f"  Waiting for {site}: {cause}"


def _site_status(folder: SiteFolder) -> Lines:
    from flrsp.clients.site.job_record import all_records
    from flrsp.clients.site.ledger import budget_of, read_ledger

    site, address = folder.site(), Address.read(folder.path, "node.key")
    yield f"Site {site.name}: {'running' if is_locked(folder.path) else 'not running'}"
    yield f"Server: {contact_problem(folder, address) or 'can be reached'}"
    if folder.secret.exists():
        yield f"Secret: fingerprint {Secret.read(folder.secret).fingerprint}"
    else:
        yield "Secret: none"
    yield f"DP: epsilon {read_ledger(site).epsilon:.2f} of {budget_of(site):g} spent"
    if folder.waiting.exists():
        yield f"A job is waiting. To see it: {shell_command('flrsp', 'approve', folder.path)}"
    for record in all_records(folder):
        job = record.job
        form = "sealed" if job.sealed else "NOT sealed"
        progress = f"answered up to round {record.answered} of {job.training.rounds}"
        yield f"Job {job.run}: {record.decision}, {form}, {progress}"
        if record.broken:
            yield f"  Ended, because {record.broken}"
        if (accuracy := record.scores.get("accuracy")) is not None:
            yield f"  Accuracy on this site's test images: {accuracy:.1%} in round {record.scored}"
        if (model := folder.of_job("models", job) / "model.safetensors").exists():
            yield f"  Model: {model}"
    if folder.receipts.exists():
        yield f"Receipts: {len(read_bytes(folder.receipts).splitlines()):,} in {folder.receipts}"
