"""`flrsp secret`, `join`, `approve` and `open`: what a site's owner runs."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from flrsp.config.files import read_words
from flrsp.errors import BadInputError, RefusalError
from flrsp.memory import importing_quickly
from flrsp.storage.files import require_unused
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.site_folder import SiteFolder
from flrsp_app.commands.arguments import Out, Run
from flrsp_app.console import say

Folder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]


def secret(site: Folder) -> None:
    """Write the secret that the sites share, and that the server must never have."""
    from flrsp.sealing.secret import Secret

    folder = SiteFolder(site)
    folder.site()
    if folder.secret.exists():
        raise BadInputError(
            f"{folder.secret} exists, and earlier runs open only with it. To replace it, move it "
            "away first."
        )
    new = Secret.new()
    new.write(folder.secret)
    say(
        f"Wrote {folder.secret}, with the fingerprint {new.fingerprint}.\n"
        "Copy it into every other site's folder, by a channel that the server's operator cannot "
        "read."
    )


def join(site: Folder) -> None:
    """Run a deployment's site until it is stopped."""
    from flrsp.experiments.deployment import site_host

    with suppress(KeyboardInterrupt):  # being stopped is how it ends
        site_host.join(SiteFolder(site.resolve()), say)


def approve(
    site: Folder,
    yes: Annotated[bool, typer.Option("--yes", help="Approve without asking.")] = False,
) -> None:
    """Show the job that is waiting, and approve or decline it."""
    from flrsp.clients.site import approval

    folder = SiteFolder(site.resolve())
    job = approval.waiting_job(folder)
    for topic, text in approval.in_plain_words(folder.site(), job).items():
        say(f"{topic + ':':<13}{text}")
    try:
        say(f"{'Cost:':<13}{approval.check_policy(folder, job)}")
    except RefusalError as error:
        approval.decide(folder, job, "declined")
        raise BadInputError(
            f"This site's policy refuses the job: {error.in_full}. If you change {folder.config}, "
            "you can still approve it."
        ) from None
    approved = yes or typer.confirm("Approve this job?")
    approval.decide(folder, job, "approved" if approved else "declined")
    say("Approved, for this run and its resumes." if approved else "Declined.")


def open_run(
    run: Run,
    secret: Annotated[Path, typer.Option(help="The sites' secret.key.")],
    out: Out,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[model=FILE.py:NAME]", help="Your own model.")
    ] = None,
) -> None:
    """Read a sealed run's model with the sites' secret."""
    typed = read_words(words or [])
    if set(typed) - {"model"}:
        raise BadInputError("Only model= can be given here.")
    require_unused(out)
    with importing_quickly():
        from flrsp.experiments.run.opening import open_sealed

    say(open_sealed(RunFolder(run), secret, out, list(typed.values())))
    say(f"Model: {out.resolve() / 'model.safetensors'}")
