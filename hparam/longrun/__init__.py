"""`hparam train` outside its worker: chooses the model, opens the run, and supervises it."""
