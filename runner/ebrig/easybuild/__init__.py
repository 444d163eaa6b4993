"""All that ebrig knows of EasyBuild. It makes container specs and decodes events; it starts no container."""
