"""The generator trainer. `inpaint train` is its command line."""
