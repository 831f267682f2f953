"""Independent draws: by inversion, by rejection, and with importance weights."""
