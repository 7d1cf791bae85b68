"""The part of a take-over from Kuryr that needs the operator's own rights."""
