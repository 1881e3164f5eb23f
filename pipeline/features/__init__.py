"""Extracts numeric features from a loop nest for the cost models, per loop or per store, as TVM does."""

from pipeline.features.per_loop import (
    flatten_itervar_feature,
    get_itervar_feature,
    get_itervar_feature_flatten,
)
from pipeline.features.per_store import (
    features_from_primfunc,
    get_per_store_feature_names,
    named_features_from_primfunc,
)

__all__ = [
    "features_from_primfunc", "flatten_itervar_feature", "get_itervar_feature", "get_itervar_feature_flatten",
    "get_per_store_feature_names", "named_features_from_primfunc",
]  # fmt: skip
