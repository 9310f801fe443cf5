"""Flower's SuperNode with shorter pauses. It takes the arguments of `flower-supernode`."""

from flwr.supernode.cli import flower_supernode

from flrsp.experiments.runtime.flower_pauses import poll_sooner, retry_pulls_sooner

if __name__ == "__main__":
    retry_pulls_sooner()
    poll_sooner()
    flower_supernode()
