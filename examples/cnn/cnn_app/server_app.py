"""An ordinary ServerApp. The marked lines are all that FLRSP and the tap change."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from safetensors.torch import save_file

from cnn_app.task import Net
from flrsp_app.api import Flrsp, Tap  # FLRSP

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder, rounds = context.run_config["folder"], int(context.run_config["rounds"])
    strategy = Flrsp(fraction_evaluate=0)  # FLRSP, in place of FedAvg(fraction_evaluate=0)
    tapped = Tap(strategy, f"{folder}/captures", rounds=[1])  # FLRSP, only for an audit
    result = tapped.start(grid, ArrayRecord(Net().state_dict()), rounds)
    save_file(result.arrays.to_torch_state_dict(), f"{folder}/model.safetensors")
