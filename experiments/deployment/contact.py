"""Finding out why a site cannot reach its server, which Flower does not tell."""

import ssl
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPSConnection

from flrsp.errors import BadInputError
from flrsp.experiments.deployment.kit import Address
from flrsp.storage.site_folder import SiteFolder

MOST_AHEAD, MOST_BEHIND = 5, 305
"""Seconds by which Flower lets a node's clock differ. Past them it turns the node's key away."""
CONNECT_SECONDS = 10


def await_server(folder: SiteFolder, address: Address, say: Callable[[str], None]) -> None:
    told = ""
    while problem := contact_problem(folder, address):
        kind = problem.partition(" (")[0]
        if kind != told:
            say(problem)
        told = kind
        time.sleep(1)


def contact_problem(folder: SiteFolder, address: Address) -> str:
    """Empty if all is well. A wrong certificate raises, since waiting would not mend it."""
    trust = ssl.create_default_context(cafile=folder.authority)
    connection = HTTPSConnection(address.host, address.port, timeout=CONNECT_SECONDS, context=trust)
    try:
        connection.request("HEAD", "/")
        server_time = parsedate_to_datetime(connection.getresponse().headers["Date"]).timestamp()
    except ssl.SSLCertVerificationError as error:
        raise BadInputError(
            f"The certificate of {address.host} does not pass {folder.authority}: "
            f"{error.verify_message}. This host's clock says {time.ctime()}."
        ) from error
    except (OSError, HTTPException, ValueError) as error:
        return f"Waiting for {address.host}:{address.port} ({error})."
    finally:
        connection.close()
    ahead = time.time() - server_time  # up to a second too large, since the header is rounded down
    if -MOST_BEHIND < ahead < MOST_AHEAD:
        return ""
    return (
        "Waiting for this host's clock to agree with the server's "
        f"(it is {abs(ahead):.0f} s {'ahead' if ahead > 0 else 'behind'}). Set both by NTP."
    )
