"""The ServerApp."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flrsp.experiments.run.run_config import open_run
from flrsp.experiments.run.serving import serve_run
from flrsp.memory import reuse_memory
from flrsp.strategies.roster import count_nodes

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    reuse_memory()
    run, prepared = open_run(context.run_config, context.run_id, lambda: count_nodes(grid))
    serve_run(grid, run, prepared)
