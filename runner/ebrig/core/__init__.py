"""What all other packages use: errors, settings, the request, plan and report, files, and this host."""
