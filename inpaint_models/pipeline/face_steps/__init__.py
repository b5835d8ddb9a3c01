"""Steps that adjust the input or the output of a face model."""
