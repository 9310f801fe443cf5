"""A ClientApp that passes the server's messages to a node."""

from collections.abc import Callable
from logging import ERROR, WARNING

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.common.constant import ErrorCode

from flrsp.clients.node import Node
from flrsp.clients.reply import RefusalError
from flrsp.config.job import Job
from flrsp.errors import FlrspError
from flrsp.memory import reuse_memory


def client_app(node_for: Callable[[Context], Node]) -> ClientApp:
    """The entry point says, by `node_for`, which role its nodes have."""

    def answer(message: Message, context: Context) -> Message:
        reuse_memory()
        node = node_for(context)
        try:
            return Message(_handle(node, message), reply_to=message)
        except RefusalError as error:
            log(WARNING, "Refused: %s", error)
            reason = f"it refused: {error}"
        except Exception as error:
            log(ERROR, "%s", error, exc_info=not isinstance(error, FlrspError))
            reason = node.role.explain(error)
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)

    app = ClientApp()
    for register in (app.query(), app.train(), app.evaluate()):
        register(answer)
    return app


def _handle(node: Node, message: Message) -> RecordDict:
    job = Job.from_json(str(message.content["config"]["job"]), "The job")
    handlers = {"query": node.introduce, "train": node.train, "evaluate": node.evaluate}
    return handlers[message.metadata.message_type](job, message.content)
