"""The ServerApp."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flrsp.experiments.run.run_config import open_run
from flrsp.experiments.run.serving import serve_run
from flrsp.experiments.runtime.flower_pauses import retry_pulls_sooner
from flrsp.memory import reuse_memory
from flrsp.storage.server_folder import ServerFolder
from flrsp.strategies.roster import count_nodes

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    reuse_memory()
    retry_pulls_sooner()
    run, prepared = open_run(context.run_config, context.run_id, lambda: count_nodes(grid))
    server = context.run_config.get("server")
    serve_run(grid, run, prepared, ServerFolder(Path(str(server))) if server else None)
