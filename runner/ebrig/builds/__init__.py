"""Planning and running the builds of one request, one container for each easyconfig."""
