"""One run: resolve, plan, key, execute and report. pipeline.py is the place to start reading."""
