"""The file format of a bundle: a compressed tar archive that ends with its manifest."""
