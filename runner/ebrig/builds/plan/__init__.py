"""Step 2: the dependency graph, as EasyBuild resolves it in the target."""
