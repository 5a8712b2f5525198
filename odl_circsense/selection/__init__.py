"""The choice of weights and models by validation, for any solver."""
