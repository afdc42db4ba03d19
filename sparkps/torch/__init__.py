"""Training and scoring PyTorch modules. It needs the extra: `pip install 'sparkps[torch]'`."""

from sparkps.torch.embedding import Embedding, EmbeddingBag
from sparkps.torch.freezing import freeze
from sparkps.torch.saving import load, load_result, save
from sparkps.torch.scoring import transform
from sparkps.torch.training import train

__all__ = ["Embedding", "EmbeddingBag", "freeze", "load", "load_result", "save", "train", "transform"]
