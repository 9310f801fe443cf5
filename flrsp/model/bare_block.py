"""The ViT variant that APRIL's published closed form needs."""

from torch import Tensor, nn

from flrsp.errors import BadInputError


class BareBlock(nn.Module):
    """A transformer block whose attention has no LayerNorm before it and no residual around it."""

    def __init__(self, block: nn.Module):
        super().__init__()
        self.attn, self.norm2, self.mlp = map(block.get_submodule, ("attn", "norm2", "mlp"))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.attn(tokens)
        return tokens.add(self.mlp(self.norm2(tokens)))


def strip_first_block(model: nn.Module) -> None:
    try:
        model.set_submodule("blocks.0", BareBlock(model.get_submodule("blocks.0")))
    except AttributeError as error:
        raise BadInputError("first-block=bare needs a plain vision transformer.") from error
