"""The gains, offsets and step that each tensor should have, chosen before any weight is rounded."""
