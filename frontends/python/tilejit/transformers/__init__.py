"""Registers the experts_implementation "tilejit", and the attention "tilejit_sdpa"."""

from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.masking_utils import sdpa_mask

from ._attention import ATTENTION, attention_forward
from ._experts import IMPLEMENTATION, experts_forward
from ._selection import watch_choices
from ._swap import Swapped, swap, unswap

__all__ = ["Swapped", "swap", "unswap"]

ALL_EXPERTS_FUNCTIONS.register(IMPLEMENTATION, experts_forward)
AttentionInterface.register(ATTENTION, attention_forward)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
watch_choices()
