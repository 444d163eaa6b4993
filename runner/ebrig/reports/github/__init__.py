"""Reading and posting reports through GitHub's API."""
