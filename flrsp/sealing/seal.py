"""A site's side, going out: from its update to words that look random."""

from dataclasses import dataclass

import numpy as np

from flrsp.config.job import Job
from flrsp.errors import RefusalError
from flrsp.model.layout import Layout
from flrsp.sealing.envelope import Envelope, Header, tag_of
from flrsp.sealing.fixed_point import FixedPoint
from flrsp.sealing.secret import Secret, encrypt, key_stream
from flrsp.storage.tensor_files import digest
from flrsp.updates.step import step_size
from flrsp.updates.update import Update, select


@dataclass(frozen=True)
class Unsealed:
    """A site's update for one round, with the draws that sealing it needs."""

    site: str
    round: int
    update: Update
    scores: dict[str, float]
    mask_seed: int
    nonce: str
    """Fresh from the operating system when the update was made."""


def seal(
    made: Unsealed, total: int, weights: np.ndarray, layout: Layout, job: Job, secret: Secret
) -> tuple[np.ndarray, Envelope]:
    """`total` is the weight of all the sites that were asked; `weights` were trained on.

    The same input gives the same bytes, so that a site can resend them. Any other input gives
    another salt, and so no key stream is ever used for two different sets of words.
    """
    update, training = made.update, job.training
    weight = training.weight(update.examples)
    if weight > total:
        raise RefusalError("it has more images than the round allows for")
    # The step size is applied here, so that opening needs no cosine, whose last bit may vary.
    step = step_size(training, made.round)
    words = FixedPoint(layout, weights).encode(update.dense(), step, weight / total)
    tag = tag_of(words, secret, job, made.round)
    header = Header(total=total, weights=digest(weights), tag=tag).model_dump_json()
    envelope = Envelope(
        site=made.site,
        examples=update.examples,
        mask_seed=f"{made.mask_seed:064x}",
        salt=secret.derive("salt", made.nonce, header).hex(),
    )
    mask = envelope.mask(job, layout)
    if not np.array_equal(np.packbits(mask[: update.size]), update.bitmap):
        raise RefusalError(
            "a defence withheld coordinates of its own choice. The server would see which, so that "
            "needs sealed=false"
        )
    sealed = select(words, mask).view(np.uint32)
    add_pad(sealed, envelope.key(secret, "words", job, made.round))
    closed = encrypt(envelope.key(secret, "header", job, made.round), header.encode())
    return sealed, envelope.model_copy(update={"header": closed.hex()})


def add_pad(words: np.ndarray, key: bytes) -> None:
    for place, pad in key_stream(key, len(words), "<u4"):
        words[place] += pad
