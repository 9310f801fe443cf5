"""A site's worker: one process that answers every message with the code that is installed here.

It stands in for Flower's SuperExec, which would start a process from the server's bundle for each
message. The bundle never runs. Usage: python -m ...worker SITE_FOLDER PORT PASSWORD_FILE
"""

import sys
import time
from contextlib import closing
from pathlib import Path

from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from flrsp.clients.handlers import reply_to
from flrsp.clients.node import Node
from flrsp.clients.site.images import survey
from flrsp.clients.site.policy import floor_advice
from flrsp.clients.site.role import AtSite
from flrsp.errors import FlrspError, printable
from flrsp.experiments.runtime.flower_pauses import QUICK_SECONDS, retry_pulls_sooner
from flrsp.experiments.runtime.processes import is_listening
from flrsp.storage.site_folder import SiteFolder

LOOK_SECONDS, IDLE_SECONDS = 0.05, 0.5
"""Between looks for a message: soon after the last one, and later."""


def work(folder: SiteFolder, port: int, password: bytes) -> None:
    retry_pulls_sooner()
    _introduce_site(folder)
    node = Node(AtSite(folder, _say))
    while not is_listening(port):
        time.sleep(LOOK_SECONDS)
    guard = SuperExecAuthHttpInterceptor(
        master_secret=password, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
    )
    tasks, last_busy = _connect(port, guard), time.monotonic()
    while True:
        task = tasks.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP]))
        if task.token:
            with closing(_connect(port, RuntimeTokenHttpInterceptor(task.token))) as runtime:
                _answer(node, runtime)
            last_busy = time.monotonic()
        else:
            time.sleep(
                LOOK_SECONDS if time.monotonic() - last_busy < QUICK_SECONDS else IDLE_SECONDS
            )


def _introduce_site(folder: SiteFolder) -> None:
    try:
        site = folder.site()
        images = survey(site)
        _say(f"{site.name} is ready. {floor_advice(site, len(images.distinct(images.train)))}")
    except FlrspError as error:
        _say(f"This site cannot train yet: {error}")


def _answer(node: Node, runtime: RuntimeHttpClient) -> None:
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(runtime))
    heartbeat.start()
    message, context, _run, _bundle = pull_task_input(runtime)
    reply = reply_to(message, node, context.node_id)
    del message  # its weights are as large as the model
    push_message(runtime, reply, context)
    heartbeat.stop()
    push_task_output(runtime, context, SubStatus.COMPLETED, "")


def _connect(
    port: int, guard: SuperExecAuthHttpInterceptor | RuntimeTokenHttpInterceptor
) -> RuntimeHttpClient:
    return RuntimeHttpClient.from_server_address(
        server_address=f"127.0.0.1:{port}",
        insecure=True,
        root_certificates=None,
        interceptors=[guard],
        retry_invoker=make_simple_http_retry_invoker(),
    )


def _say(text: str) -> None:
    print(printable(text), flush=True)


if __name__ == "__main__":
    work(SiteFolder(Path(sys.argv[1])), int(sys.argv[2]), Path(sys.argv[3]).read_bytes())
