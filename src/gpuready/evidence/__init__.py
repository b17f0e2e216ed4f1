"""Snapshots: how one is asked for, and taken live, from a file or from a tree."""

from gpuready.collector import digests
from gpuready.evidence.comparison_key import comparison_key

# Here, so that a policy's value and a snapshot's always get their digests under the same key.
digests.take_key_from(comparison_key)
