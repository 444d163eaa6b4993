"""The tar and compression code that bundles and remote caches share."""
