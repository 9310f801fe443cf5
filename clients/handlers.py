"""Answering the server's messages. PyTorch is imported only by those that need it."""

from collections.abc import Callable
from functools import wraps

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
from flrsp.update import Update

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

    weights = wire.decode_vector(content.array_records["arrays"]["weights"])
    config = {"server-round": int(str(content["config"]["server-round"]))}
    (values, bitmap), examples, metrics = FlrspClient(plan, holdings).fit([weights], dict(config))
    update = Update(values, bitmap, int(metrics.pop("size")), examples)
    arrays, header = wire.encode_update(update, ArrayRecord(), Array)
    numbers = header | {name: float(value) for name, value in metrics.items()}
    return RecordDict({"update": arrays, "metrics": MetricRecord(numbers)})
