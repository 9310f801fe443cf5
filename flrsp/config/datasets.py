"""The datasets that go by a name. A new one is a file and one line here."""

# Named by import path, so that checking a setting imports no image library.
BUILT_IN = {"photos": "flrsp.data.photos:photos"}
HUB_ALIASES = {"cifar10": "uoft-cs/cifar10"}
