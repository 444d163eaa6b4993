"""From a catalogue entry to a recipe, and from there to an image in an engine."""
