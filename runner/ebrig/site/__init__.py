"""A site's installed tree: what is there, how it differs from its easyconfigs, and changes to it."""
