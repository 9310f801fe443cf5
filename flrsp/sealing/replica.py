"""The global model of a sealed run, as whoever holds the secret keeps it."""

import numpy as np

from flrsp.config.job import Job
from flrsp.errors import BehindError, SealError
from flrsp.model.layout import Layout
from flrsp.sealing.opening import open_sum
from flrsp.sealing.parcel import BASE, Base, Parcel
from flrsp.sealing.secret import Secret, decrypt, encrypt
from flrsp.storage.tensor_files import digest


class Replica:
    """It lives in memory only. After a restart, the server's parcel brings it back."""

    def __init__(self, job: Job, layout: Layout, secret: Secret):
        self.job, self.layout, self.secret = job, layout, secret
        self.round: int | None = None
        self.weights = np.empty(0, np.float32)

    def catch_up(self, parcel: Parcel) -> np.ndarray:
        """The weights that the parcel leads to. Parts that this replica has seen are skipped."""
        contents = parcel.contents
        on_the_way = {contents.round, *(each.after for each in contents.sums)}
        if self.round not in on_the_way:
            if not contents.base:
                raise BehindError
            self.weights = self._open_base(contents.base, parcel.arrays[BASE])
            self.round = contents.base.round
        for each in contents.sums:
            if each.after == self.round and each.round > each.after:
                sealed = parcel.arrays[each.array]
                self.weights = open_sum(
                    each, sealed, self.weights, self.layout, self.job, self.secret
                )
                self.round = each.round
        if self.round != contents.round:
            raise SealError(f"the sums do not lead to round {contents.round}")
        return self.weights

    def checkpoint(self) -> tuple[Base, np.ndarray]:
        """The weights, sealed, for the server to keep and to hand to a site that is behind."""
        assert self.round is not None
        salt = self.secret.derive("checkpoint salt", digest(self.weights)).hex()
        base = Base(round=self.round, kind="sealed", salt=salt)
        return base, np.frombuffer(encrypt(self._key(base), self.weights.tobytes()), np.uint8)

    def _open_base(self, base: Base, array: np.ndarray) -> np.ndarray:
        if base.kind == "sealed":
            what = f"the checkpoint of round {base.round}"
            return np.frombuffer(decrypt(self._key(base), array.tobytes(), what), np.float32)
        is_the_start = base.round == 0 and digest(array) == self.job.start.digest
        if not is_the_start or array.dtype != np.float32 or len(array) != self.layout.size:
            raise SealError("the server sent other weights than those that the job starts from")
        return array.copy()  # a received array's memory belongs to its message

    def _key(self, base: Base) -> bytes:
        return self.secret.derive("checkpoint", self.job.identity, base.round, base.salt)
