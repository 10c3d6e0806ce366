"""Closed-form learning: AFCL, as printed and from sums, and the heads that share its sums."""
