"""Sealing beside TenSEAL's CKKS, which is optional: pip install tenseal."""

import secrets
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flrsp.config.settings import Settings
from flrsp.defences.chain import Chain
from flrsp.experiments.bench.comparison import Comparison, timed
from flrsp.experiments.run.preparation import prepare
from flrsp.sealing.fixed_point import word_count
from flrsp.sealing.opening import open_sum
from flrsp.sealing.parcel import SealedSum
from flrsp.sealing.seal import Unsealed, seal
from flrsp.sealing.secret import Secret
from flrsp.seeds import stream, stream_seed
from flrsp.updates.sum import Sum

SITES = 5
DEGREE, MODULI, SCALE = 8192, [60, 40, 40], 2**40
"""NVFlare's parameters for its homomorphic mode."""


def sealing(scratch: Path) -> Iterator[Comparison]:
    """One site's work in a round of ResNet34: its own upload out, and the sum in."""
    prepared = prepare(Settings.parse({"model": "resnet34", "sealed": True}))
    job, layout, secret = prepared.job, prepared.layout, Secret.new()
    weights, change = prepared.first_broadcast().weights, 1e-3 * torch.randn(layout.shared_size)
    total, envelopes = Sum(word_count(layout), sealed=True), []
    for site in range(SITES):
        update = Chain(job.training).apply(change, layout, 1, partial(stream, site))
        made = Unsealed(str(site), 1, update, {}, stream_seed(site, "mask"), secrets.token_hex())
        words, envelope = seal(made, SITES, weights, layout, job, secret)
        total.add(envelope.around(words, job, layout), 1)
        envelopes.append(envelope)
    about = SealedSum(round=1, after=0, envelopes=tuple(envelopes))
    sealed = timed(partial(seal, made, SITES, weights, layout, job, secret), 5)
    opened = timed(partial(open_sum, about, total.numerator, weights, layout, job, secret), 5)
    encrypted, decrypted, size = _ckks(change.numpy())
    peer, both = "TenSEAL's CKKS", np.add(sealed, opened).tolist()
    yield Comparison("Seal an update of ResNet34", sealed, peer, [encrypted])
    yield Comparison(f"The same, and open the sum of {SITES}", both, peer, [encrypted + decrypted])
    yield Comparison("Its upload", [round(words.nbytes / 1e6)], peer, [round(size / 1e6)], "MB")


def _ckks(values: np.ndarray) -> tuple[float, float, int]:
    """Seconds to encrypt and to decrypt the whole vector, and its bytes. It must be dense, since
    the slots of two ciphertexts have to line up. Serialising them is not counted."""
    import tenseal

    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, DEGREE, coeff_mod_bit_sizes=MODULI)
    context.global_scale = SCALE
    encrypting, decrypting, size, slots = 0.0, 0.0, 0, DEGREE // 2
    for start in range(0, len(values), slots):
        part = values[start : start + slots].tolist()
        began = time.perf_counter()
        ciphertext = tenseal.ckks_vector(context, part)
        between = time.perf_counter()
        ciphertext.decrypt()
        encrypting += between - began
        decrypting += time.perf_counter() - between
        size += len(ciphertext.serialize())
    return encrypting, decrypting, size
