"""The ServerApp. It imports late, so that a launched simulation starts Ray first."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.superlink.grid import InMemoryGrid

from flrsp.memory import importing_quickly, reuse_memory

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    reuse_memory()
    if not isinstance(grid, InMemoryGrid):
        _serve_supernodes(grid, context)
    elif opening := context.run_config.get("launcher"):
        from flrsp.experiments.run.orders import Opening
        from flrsp.experiments.run.taking_orders import take_orders

        take_orders(grid, Opening.from_json(str(opening), "launcher"))
    else:
        _simulate(grid, context)


def _simulate(grid: InMemoryGrid, context: Context) -> None:
    with importing_quickly():
        from flrsp.experiments.run.run_config import open_run
        from flrsp.experiments.run.simulation import Simulation
        from flrsp.experiments.runtime.dispatch import engine
        from flrsp.experiments.runtime.workers import Workers

    started = engine()
    try:
        run, prepared = open_run(context.run_config, context.run_id, lambda: len(started.contexts))
        Simulation(grid, started, Workers()).train(run, prepared)
    finally:
        started.backend.terminate()


def _serve_supernodes(grid: Grid, context: Context) -> None:
    with importing_quickly():
        from flrsp.experiments.run.run_config import open_run
        from flrsp.experiments.run.serving import serve_run
        from flrsp.experiments.runtime.flower_pauses import retry_pulls_sooner
        from flrsp.storage.server_folder import ServerFolder
        from flrsp.strategies.roster import count_nodes

    retry_pulls_sooner()
    run, prepared = open_run(context.run_config, context.run_id, lambda: count_nodes(grid))
    server = context.run_config.get("server")
    serve_run(grid, run, prepared, ServerFolder(Path(str(server))) if server else None)
