"""Answering the server's messages. PyTorch is imported only by those that need it."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path

from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.common.constant import ErrorCode

from clients.holdings import Holdings, simulated
from flrsp import wire
from flrsp.errors import FlrspError
from flrsp.plan import Plan
from flrsp.run_folder import RunFolder

Handler = Callable[[RecordDict, Plan, Holdings], RecordDict]


def answering(handler: Handler) -> Callable[[Message, Context], Message]:
    """Give a handler the plan and the node's holdings, and reply with its result or refusal."""

    @wraps(handler)
    def answer(message: Message, context: Context) -> Message:
        try:
            plan = Plan.model_validate_json(str(message.content["config"]["plan"]))
            content = handler(message.content, plan, simulated(plan, context.node_config))
        except FlrspError as error:
            refusal = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(error))
            return Message(refusal, reply_to=message)
        return Message(content, reply_to=message)

    return answer


def introduce(content: RecordDict, plan: Plan, holdings: Holdings) -> RecordDict:
    """Tell the server who this node is. Node ids change between runs; names do not."""
    about = ConfigRecord({"name": holdings.name, "examples": len(holdings.train)})
    return RecordDict({"client": about})


def train(content: RecordDict, plan: Plan, holdings: Holdings) -> RecordDict:
    from clients.client import FlrspClient
    from flrsp.truth import write_truth

    weights = wire.decode_vector(content.array_records["arrays"]["weights"])
    server_round = int(str(content["config"]["server-round"]))
    client = FlrspClient(plan, holdings)
    update, metrics = client.update(weights, server_round)
    if server_round in plan.settings.capture_rounds:
        folder = RunFolder(Path(plan.folder)).truth
        write_truth(folder, server_round, holdings.name, update, client.truth())
    arrays, header = wire.encode_update(update, ArrayRecord(), Array)
    numbers = header | {name: float(value) for name, value in metrics.items()}
    return RecordDict({"update": arrays, "metrics": MetricRecord(numbers)})
