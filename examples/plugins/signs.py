"""A plug-in defence: send only each value's sign, at its tensor's mean size.

flrsp run defence=examples/plugins/signs.py:signs --out runs/signs
"""

import numpy as np

from flrsp_app.api import Draft


def signs(draft: Draft, generator: np.random.Generator) -> Draft:
    values = draft.trained.clone()
    for name in draft.layout.trained:
        tensor = draft.layout.view(values, name)
        tensor.copy_(tensor.sign() * tensor.abs().mean())
    return draft.with_trained(values)
