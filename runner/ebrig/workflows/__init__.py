"""What each command does, apart from how it is asked for and shown."""
