"""Checking a model's name at once. Importing timm takes seconds, so its list is cached."""

from importlib.metadata import version

from flrsp.errors import BadInputError, nearest
from flrsp.storage.files import cache_folder, write_text


def require_known_model(name: str) -> None:
    listing = cache_folder() / f"timm-{version('timm')}.txt"
    if not listing.exists():
        import timm

        write_text(listing, "\n".join([*timm.list_models(), *timm.list_models(include_tags=True)]))
    names = listing.read_text(encoding="utf-8").split()
    if name not in names:
        raise BadInputError(f"model={name}: timm has no such model. {nearest(name, names)}")
