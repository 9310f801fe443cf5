"""Answering the server's messages. PyTorch is imported only once it is needed."""

from collections.abc import Callable
from logging import ERROR, WARNING
from pathlib import Path

import numpy as np
from flwr.app import (
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.common import log
from flwr.common.constant import ErrorCode

from flrsp.clients import holdings as nodes
from flrsp.clients.holdings import Holdings
from flrsp.clients.policy import RefusalError, permit_evaluation, permit_update
from flrsp.clients.reply import update_records
from flrsp.config.plan import Plan
from flrsp.errors import FlrspError
from flrsp.memory import drop_old_messages, reuse_memory
from flrsp.storage.run_folder import RunFolder
from flrsp.updates import wire

Handler = Callable[[RecordDict, Plan, Holdings], RecordDict]


def answering(handler: Handler) -> Callable[[Message, Context], Message]:
    """Give a handler the plan and the node's holdings, and reply with its result or refusal."""

    def answer(message: Message, context: Context) -> Message:
        reuse_memory()
        try:
            plan = Plan.model_validate_json(str(message.content["config"]["plan"]))
            content = handler(message.content, plan, nodes.holdings_of(plan, context.node_config))
            return Message(content, reply_to=message)
        except RefusalError as error:
            log(WARNING, "Refused: %s", error)
            reason = f"it refused: {error}"
        except Exception as error:  # its text may name private files, so a real site keeps it
            log(ERROR, "%s", error, exc_info=not isinstance(error, FlrspError))
            reason = str(error) if nodes.in_simulation() else "it failed; the site's log says why"
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)

    return answer


def introduce(content: RecordDict, plan: Plan, holdings: Holdings) -> RecordDict:
    """Tell the server who this node is. Node ids change between runs; names do not."""
    sizes = {"examples": len(holdings.train), "side": holdings.dataset.side}
    return RecordDict({"client": ConfigRecord({"name": holdings.name, **sizes})})


def train(content: RecordDict, plan: Plan, holdings: Holdings) -> RecordDict:
    if holdings.site:
        permit_update(holdings.site, plan.settings, len(holdings.train))
    from flrsp.captures.truth import write_truth
    from flrsp.clients.client import FlrspClient

    server_round = int(str(content["config"]["server-round"]))
    client = FlrspClient(plan, holdings)
    drop_old_messages()
    update, metrics = client.update(weights_in(content), server_round)
    if server_round in plan.settings.capture_rounds and not holdings.site:
        folder = RunFolder(Path(plan.folder)).truth
        write_truth(folder, server_round, holdings.name, update, client.truth())
    reply = update_records(update)
    reply["metrics"] = MetricRecord({name: float(value) for name, value in metrics.items()})
    return reply


def evaluate(content: RecordDict, plan: Plan, holdings: Holdings) -> RecordDict:
    if holdings.site:
        permit_evaluation(holdings.site, plan.settings)
    if not len(holdings.dataset.test):
        raise RefusalError("this site has no test images")
    from flrsp.clients.client import FlrspClient

    loss, examples, metrics = FlrspClient(plan, holdings).evaluate([weights_in(content)], {})
    scores = {"loss": loss, "accuracy": float(metrics["accuracy"]), wire.EXAMPLES: examples}
    return RecordDict({"metrics": MetricRecord({**scores})})


def weights_in(content: RecordDict) -> np.ndarray:
    return wire.decode_vector(content.array_records["arrays"]["weights"])
