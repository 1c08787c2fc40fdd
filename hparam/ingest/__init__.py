"""Other people's files: reading them, and preparing data sets from them."""
