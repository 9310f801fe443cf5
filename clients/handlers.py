"""Passing the server's messages to a node."""

from collections.abc import Callable
from logging import ERROR, WARNING
from typing import TYPE_CHECKING

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.common.constant import ErrorCode

from flrsp.errors import BehindError, FlrspError, RefusalError, printable
from flrsp.memory import reuse_memory

if TYPE_CHECKING:
    from flrsp.clients.node import Node


def client_app(node_for: Callable[[Context], "Node"]) -> ClientApp:
    """The entry point says, by `node_for`, which role its nodes have."""

    def handle(message: Message, context: Context) -> Message:
        return reply_to(message, node_for(context), context.node_id)

    app = ClientApp()
    for register in (app.query(), app.train(), app.evaluate()):
        register(handle)
    return app


def reply_to(message: Message, node: "Node", node_id: int) -> Message:
    """Whatever the message holds, there is a reply."""
    reuse_memory()
    answer = _answer(node, message, node_id)
    if isinstance(answer, str):
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, answer), reply_to=message)
    return Message(answer, reply_to=message)


def _answer(node: "Node", message: Message, node_id: int) -> RecordDict | str:
    instruction = None
    answer: RecordDict | str
    try:
        instruction = node.role.read(message.content, node_id)
        answer = node.answer(instruction)
    except BehindError:
        answer = BehindError.TEXT
    except RefusalError as error:
        log(WARNING, "Refused: %s", printable(error.in_full))
        answer = f"it refused: {error}"
    except Exception as error:
        log(ERROR, "%s", printable(str(error)), exc_info=not isinstance(error, FlrspError))
        answer = node.role.explain(error)
    node.role.sending(instruction, answer)
    return answer
