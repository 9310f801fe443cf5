"""A site's side, coming in: checking a sealed sum, opening it and taking the step."""

import numpy as np

from flrsp.config.job import Job
from flrsp.errors import SealError
from flrsp.model.layout import Layout
from flrsp.sealing.envelope import Envelope, Header, tag_of
from flrsp.sealing.fixed_point import FixedPoint, word_count
from flrsp.sealing.parcel import SealedSum
from flrsp.sealing.secret import Secret, decrypt, key_stream
from flrsp.storage.tensor_files import digest
from flrsp.updates.step import mean_of, moved
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update


def open_sum(
    about: SealedSum,
    sealed: np.ndarray,
    weights: np.ndarray,
    layout: Layout,
    job: Job,
    secret: Secret,
) -> np.ndarray:
    """The weights after the round. Every site gets the same bits, since it all runs on the CPU."""
    if sealed.dtype != np.uint32 or sealed.shape != (word_count(layout),):
        raise SealError(f"the sum of round {about.round} has the wrong length")
    envelopes = sorted(about.envelopes, key=lambda envelope: envelope.site)
    headers = _checked_headers(envelopes, about.round, weights, job, secret)
    pads = Sum(word_count(layout), sealed=True)
    for envelope in envelopes:
        share = job.training.weight(envelope.examples) / headers[0].total
        pads.add(_pad(envelope, about.round, layout, job, secret), share)
    words = (sealed - pads.numerator).view(np.int32)
    if tag_of(words, secret, job, about.round) != sum(header.tag for header in headers) % 2**64:
        raise SealError(f"the sum of round {about.round} is not that of the sites' uploads")
    opened = pads.with_numerator(FixedPoint(layout, weights).decode(words))
    return moved(weights, mean_of(opened, job.training, layout), layout)


def _checked_headers(
    envelopes: list[Envelope], server_round: int, weights: np.ndarray, job: Job, secret: Secret
) -> list[Header]:
    where, sites = f"the sum of round {server_round}", {envelope.site for envelope in envelopes}
    if len(sites) < len(envelopes):
        raise SealError(f"{where} counts a site twice")
    if len(sites) < job.quorum:
        raise SealError(f"{where} has {len(sites)} site(s), below the quorum of {job.quorum}")
    headers = []
    for envelope in envelopes:
        key = envelope.key(secret, "header", job, server_round)
        text = decrypt(key, bytes.fromhex(envelope.header), f"the upload of {envelope.site}")
        headers.append(Header.model_validate_json(text))
    if {header.weights for header in headers} != {digest(weights)}:
        raise SealError(f"{where} has an update of other weights than this site's")
    weight = sum(job.training.weight(envelope.examples) for envelope in envelopes)
    if len({header.total for header in headers}) > 1 or weight > headers[0].total:
        raise SealError(f"{where} has updates that were scaled differently")
    return headers


def _pad(envelope: Envelope, server_round: int, layout: Layout, job: Job, secret: Secret) -> Update:
    """The key stream that a site added, at the words that it shared."""
    mask = envelope.mask(job, layout)
    pad = np.empty(np.count_nonzero(mask), np.uint32)
    key = envelope.key(secret, "words", job, server_round)
    for place, words in key_stream(key, len(pad), "<u4"):
        pad[place] = words
    return Update(pad, np.packbits(mask), len(mask), envelope.examples)
