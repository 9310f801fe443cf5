"""A client's answer to the question who it is."""

from typing import Annotated

from pydantic import Field

from flrsp.config.document import Document
from flrsp.updates.update import MAX_EXAMPLES


class Introduction(Document):
    name: str
    waiting: str = ""
    """What the site waits for before it takes part. Until then it tells nothing else."""
    examples: Annotated[int, Field(ge=0, lt=MAX_EXAMPLES)] = 0
    side: Annotated[int, Field(ge=0)] = 0
    """The resolution of its images, or 0 where the job gives the server no use for it."""
    fingerprint: str = ""
    """Of its secret, in a sealed job."""
