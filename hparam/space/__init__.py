"""The models that can be built: their parameters, their bodies and their sizes."""
