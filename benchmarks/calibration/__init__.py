"""Problems with known answers, over every function that returns an `Estimate`. `calibrate.py` runs them."""
