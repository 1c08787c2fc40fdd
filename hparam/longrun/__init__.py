"""`hparam train`, outside its worker: what to train, and keeping that going."""
