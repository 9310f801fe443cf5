"""What goes with a site's sealed words, and the keys that it leads to."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from flrsp.config.job import Job
from flrsp.defences.mask import Mask
from flrsp.model.layout import Layout
from flrsp.sealing.fixed_point import word_count, word_mask
from flrsp.sealing.secret import Secret, key_stream
from flrsp.updates.update import MAX_EXAMPLES, SealedUpdate

Hex256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Header(BaseModel):
    """What only the sites can read of an envelope."""

    total: int
    """The weight of all the sites that were asked, by which this one scaled its values."""
    weights: str
    """The digest of the weights that it trained on."""
    tag: int


class Envelope(BaseModel):
    """The server reads all but `header`, and can alter nothing, since every key depends on it."""

    model_config = ConfigDict(frozen=True)

    site: Annotated[str, Field(max_length=64)]
    examples: Annotated[int, Field(gt=0, lt=MAX_EXAMPLES)]
    mask_seed: Hex256
    """In place of a bitmap. So the mask cannot depend on the images, and takes no room."""
    salt: Hex256
    header: Annotated[str, Field(pattern=r"^([0-9a-f]{2}){0,512}$")] = ""

    def key(self, secret: Secret, purpose: str, job: Job, server_round: int) -> bytes:
        own = (self.site, self.examples, self.mask_seed, self.salt)
        return secret.derive(purpose, job.identity, server_round, *own)

    def mask(self, job: Job, layout: Layout) -> np.ndarray:
        """True at each word that the site shared."""
        generator = np.random.default_rng(int(self.mask_seed, 16))
        return word_mask(Mask(job.training.mask_rate).draw(layout.shared_size, generator), layout)

    def around(self, words: np.ndarray, job: Job, layout: Layout) -> SealedUpdate:
        """The sealed words as an update, which a `Sum` adds like any other."""
        bitmap = np.packbits(self.mask(job, layout))
        return SealedUpdate(words, bitmap, word_count(layout), self.examples)


def tag_of(words: np.ndarray, secret: Secret, job: Job, server_round: int) -> int:
    """The inner product with a secret vector, modulo 2^64. It is linear, so tags add up as the
    words do. An offset of less than 2^32 in each word keeps it with a chance of at most 2^-33."""
    key, tag = secret.derive("tag", job.identity, server_round), 0
    for place, vector in key_stream(key, len(words), "<i8"):
        tag += int(vector @ words[place].astype(np.int64))  # wraps around
    return tag % 2**64
