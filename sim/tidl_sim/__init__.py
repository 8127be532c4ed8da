"""An integer-exact simulator of the TIDL 1.x runtime. It needs only the two binaries."""
