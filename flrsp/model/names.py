"""A model's name and usual size, at once. Importing timm takes seconds, so its list is cached."""

from contextlib import suppress
from importlib.metadata import version

from flrsp.config.document import Document
from flrsp.errors import BadInputError, FlrspError, nearest
from flrsp.plugins import is_plugin
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import cache_folder

PLUGIN_SIDE = 224
"""timm's default, which a plug-in gets."""


class _Listing(Document):
    sides: dict[str, int]


def require_known_model(name: str) -> None:
    if not is_plugin(name) and name not in (names := _timm_sides()):
        raise BadInputError(f"model={name}: timm has no such model. {nearest(name, names)}")


def usual_side(name: str) -> int:
    require_known_model(name)
    return PLUGIN_SIDE if is_plugin(name) else _timm_sides()[name]


def _timm_sides() -> dict[str, int]:
    file = cache_folder() / f"timm-{version('timm')}.json"
    with suppress(BadInputError):
        return read_document(file, _Listing).sides
    import timm

    from flrsp.model.build import usual_size

    names = [*timm.list_models(), *timm.list_models(include_tags=True)]
    listing = _Listing(sides={name: usual_size(name)[0] for name in names})
    with suppress(FlrspError):  # a cache that cannot be written only makes this slower
        write_document(file, listing, indent=None)
    return listing.sides
