"""The server's side of sealed sums: it adds integers, stores the sum and passes it on."""

from collections.abc import Callable

import numpy as np
from flwr.app import ArrayRecord, RecordDict

from flrsp.config.job import Job
from flrsp.errors import BadInputError
from flrsp.messages import sealed_reply
from flrsp.model.layout import Layout
from flrsp.sealing.envelope import Envelope
from flrsp.sealing.fixed_point import word_count
from flrsp.sealing.history import History, StoredSum
from flrsp.sealing.parcel import Base, Parcel
from flrsp.sealing.replica import Replica
from flrsp.strategies.collector import Collector
from flrsp.strategies.global_model import GlobalModel, Metrics
from flrsp.updates import wire
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update

GCM_TAG_BYTES = 16


class SealedModel(GlobalModel):
    def __init__(
        self,
        job: Job,
        layout: Layout,
        history: History,
        fingerprint: Callable[[], str],
        replica: Replica | None = None,
    ):
        """Only a simulation has a `replica`, with which its experimenter scores the model."""
        super().__init__(job, layout)
        self.history, self._fingerprint, self._replica = history, fingerprint, replica
        self.round = history.round
        self._envelopes: dict[str, Envelope] = {}
        self._checkpoint: tuple[Base, np.ndarray] | None = None

    def parcel_for(self, holds: int | None) -> Parcel:
        return self.history.parcel_for(holds)

    @property
    def wants_checkpoint(self) -> bool:
        return self.history.wants_checkpoint

    @property
    def parcel_round(self) -> int:
        return self.history.round

    @property
    def last_metrics(self) -> Metrics:
        return self.history.sums[-1].metrics if self.history.sums else {}

    def collector(self, weights: dict[str, int]) -> Collector:
        self._envelopes, self._checkpoint = {}, None

        def read(client: str, content: RecordDict) -> tuple[Update, float]:
            envelope = _envelope_in(content)
            weight = self.job.training.weight(envelope.examples)
            if envelope.site != client or weight != weights[client]:
                raise BadInputError("its name or its number of images has changed")
            self._envelopes[client] = envelope
            self._checkpoint = self._checkpoint or self._checkpoint_in(content)
            return self.update_in(content), 1

        return Collector(weights, Sum(word_count(self.layout), sealed=True), read)

    def update_in(self, content: RecordDict) -> Update:
        envelope = _envelope_in(content)
        try:
            words = wire.decode_vector(
                content.array_records[sealed_reply.RECORD][sealed_reply.WORDS], "uint32"
            )
        except wire.MALFORMED as error:
            raise BadInputError(f"it is not a sealed update ({error!r})") from error
        return envelope.around(words, self.job, self.layout)

    def _checkpoint_in(self, content: RecordDict) -> tuple[Base, np.ndarray] | None:
        text = content.config_records[sealed_reply.HEADER].get(sealed_reply.CHECKPOINT)
        array = content.array_records.get(sealed_reply.RECORD, ArrayRecord()).get(
            sealed_reply.CHECKPOINT
        )
        if not self.wants_checkpoint or text is None or array is None:
            return None
        base, sealed = (
            Base.from_json(str(text), "its checkpoint"),
            wire.decode_vector(array, "uint8"),
        )
        expected = (self.history.round, "sealed", 4 * self.layout.size + GCM_TAG_BYTES)
        if (base.round, base.kind, len(sealed)) != expected:
            raise BadInputError("its checkpoint is not of this round's weights")
        return base, sealed

    def advance(self, server_round: int, collector: Collector, metrics: Metrics) -> None:
        """The sum is on disk before any site sees it, so that no finished round is lost."""
        if self._checkpoint:
            metrics["upload_bytes"] += self._checkpoint[1].nbytes
        about = StoredSum(
            round=server_round,
            after=self.history.round,
            envelopes=tuple(self._envelopes[client] for client in collector.accepted),
            fingerprint=self._fingerprint(),
            metrics=metrics,
        )
        self.history.add(about, collector.total.numerator)
        if self._checkpoint:
            self.history.rebase(*self._checkpoint)
        self.round = server_round

    def weights(self) -> np.ndarray | None:
        if not self._replica:
            return None
        return self._replica.catch_up(self.history.parcel_for(self._replica.round))

    def save(self, only_if_due: bool = False) -> None:
        """Every sum was saved as it was made."""


def _envelope_in(content: RecordDict) -> Envelope:
    try:
        text = content.config_records[sealed_reply.HEADER][sealed_reply.ENVELOPE]
        return Envelope.model_validate_json(str(text))
    except wire.MALFORMED as error:
        raise BadInputError("it is not a sealed update") from error
