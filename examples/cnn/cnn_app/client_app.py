"""An ordinary ClientApp. The marked lines are all that FLRSP changes."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from cnn_app import task
from flrsp_app.api import FlrspMod  # FLRSP

app = ClientApp(mods=[FlrspMod(mask_rate=0.5)])  # FLRSP


@app.train()
def train(message: Message, context: Context) -> Message:
    model = task.Net()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    client, clients = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    loss, examples = task.train(model, str(context.run_config["folder"]), client, clients)
    metrics = MetricRecord({"train_loss": loss, "num-examples": examples})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
