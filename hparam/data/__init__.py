"""Our own data sets: manifests, memmaps, splits and checks."""
