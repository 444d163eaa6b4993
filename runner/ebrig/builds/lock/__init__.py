"""Writing lock.json: its inputs once a run has its keys, and its outputs when the run ends."""
