"""Finding out whether a bundle runs on a system: in its image, on an emulated CPU, or on this host."""
