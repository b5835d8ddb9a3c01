"""`inpaint evaluate`: scores of our models and of other tools on fixed cases."""
