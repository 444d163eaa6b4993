"""The data that flows between the layers: request, plan, container, report."""
