"""nginx in front of the SuperLink, passing only what a node needs.

Flower serves its control API on the nodes' port and lets anyone who reaches it submit a run.
"""

import os
import shutil
from pathlib import Path

from flrsp.config.site import MAX_SITES
from flrsp.errors import FlrspError
from flrsp.experiments.deployment.kit import Address

NODE_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "push-object",
    "pull-object",
    "confirm-message-received",
)
PER_SITE = 6
"""Connections: two each for uploads and downloads, one for polling and one for the heartbeat."""
SITES_BEHIND_ONE_ADDRESS = 10
LIMITS = {
    "requests": PER_SITE * MAX_SITES,
    "from_one_address": PER_SITE * SITES_BEHIND_ONE_ADDRESS,
    "connections": 4 * PER_SITE * MAX_SITES,  # each has one to the SuperLink, and some are idle
    "files": 5 * PER_SITE * MAX_SITES,
    "body": "6m",  # Flower sends chunks of 5 MiB, and reads a body before it authenticates
}
CONFIG = """daemon off;
pid nginx.pid;
worker_rlimit_nofile {files};
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    server_tokens off;
    limit_conn_zone $binary_remote_addr zone=address:1m;
    limit_conn_zone $server_port zone=everyone:64k;
    client_header_timeout 10s; keepalive_timeout 30s; reset_timedout_connection on;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    upstream superlink {{
        server 127.0.0.1:{address.control_port};
        keepalive 32; keepalive_timeout 3s;
    }}
    server {{
        listen {address.listen}:{address.port} ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.key;
        ssl_protocols TLSv1.2 TLSv1.3;
        client_max_body_size {body};
        limit_conn address {from_one_address}; limit_conn everyone {requests};
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_buffering off;
        proxy_buffer_size 256k; proxy_buffers 4 256k; client_body_buffer_size 256k;
        proxy_request_buffering off;
        proxy_read_timeout 600s;
{routes}
        location / {{ return 403; }}
    }}
}}
"""


def find_nginx() -> str | None:
    return shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


def proxy_command(folder: Path, address: Address, home: Path) -> list[str]:
    """Write nginx's configuration into `home`, and return the command that runs it."""
    nginx = find_nginx()
    if not nginx:
        raise FlrspError("The server needs nginx, for example from `apt install nginx-light`.")
    # Each route is matched exactly and passed on under its own name, so no spelling of a path
    # can mean one thing to nginx and another to Flower.
    routes = "\n".join(
        f"        location = /v1/fleet/{route} {{ proxy_pass https://superlink/v1/fleet/{route}; }}"
        for route in NODE_ROUTES
    )
    for name in ("server.pem", "server.key"):
        (home / name).symlink_to(folder / name)
    (home / "nginx.conf").write_text(CONFIG.format(address=address, routes=routes, **LIMITS))
    return [nginx, "-e", "stderr", "-p", str(home), "-c", str(home / "nginx.conf")]
