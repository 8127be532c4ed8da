"""Each record's integers, fitted in order on the bytes that the simulated device delivers."""
