"""Benchmarks in the Ascend timing model. Only the vendor's figures come from a card."""
