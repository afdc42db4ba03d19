"""Training and scoring PyTorch modules. It needs the extra: `pip install 'sparkps[torch]'`."""

from sparkps.torch.embedding import Embedding, EmbeddingBag
from sparkps.torch.scoring import transform
from sparkps.torch.training import train

__all__ = ["Embedding", "EmbeddingBag", "train", "transform"]
