"""Step 1: from a request to the engine, image, EasyBuild, hardware and inputs that it names."""
