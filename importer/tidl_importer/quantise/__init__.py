"""From a legal float graph and sample frames to integer weights, Q-factors and ranges.

A tensor on the device is bytes and a Q: its real value is byte * 255 / Q. A layer sums products in
an accumulator, and multiplies that by a whole number K over 65536 to get bytes. K follows from the
`peak` that the layer's record stores. A `step` is what one unit of a byte is worth in the model.
"""
