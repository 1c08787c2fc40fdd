"""`hparam serve`: TensorFlow Serving's REST routes, for an export of any format."""
