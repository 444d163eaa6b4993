"""Installing a bundle in a site's tree."""
