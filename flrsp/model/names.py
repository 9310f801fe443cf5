"""Checking a model's name at once. Importing timm takes seconds, so its list is cached."""

from contextlib import suppress
from importlib.metadata import version

from flrsp.config.document import Document
from flrsp.errors import BadInputError, FlrspError, nearest
from flrsp.plugins import is_plugin
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import cache_folder


class _Listing(Document):
    names: list[str]


def require_known_model(name: str) -> None:
    if not is_plugin(name) and name not in (names := _timm_names()):
        raise BadInputError(f"model={name}: timm has no such model. {nearest(name, names)}")


def _timm_names() -> list[str]:
    file = cache_folder() / f"timm-{version('timm')}.json"
    with suppress(BadInputError):
        return read_document(file, _Listing).names
    import timm

    listing = _Listing(names=[*timm.list_models(), *timm.list_models(include_tags=True)])
    with suppress(FlrspError):  # a cache that cannot be written only makes this slower
        write_document(file, listing, indent=None)
    return listing.names
