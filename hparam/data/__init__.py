"""hparam's own data sets: manifests, memmaps, splits and checks."""
