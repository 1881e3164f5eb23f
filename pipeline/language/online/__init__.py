"""Online softmax: recognising a maximum and the sums that depend on it, to compute them in one pass."""

from pipeline.language.online.recognise import Softmax, find_softmax
from pipeline.language.online.stage import Online, Product, WeightedSum

__all__ = ["Online", "Product", "Softmax", "WeightedSum", "find_softmax"]
