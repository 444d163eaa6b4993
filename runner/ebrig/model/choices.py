"""Fixed names and defaults. Imports nothing, so that help and completion can use it."""

ARCHITECTURES = ("x86_64", "aarch64", "ppc64le")
ENGINES = ("auto", "docker", "podman", "apptainer")
NETWORKS = ("default", "host")
RECIPE_FORMATS = ("docker", "apptainer")
REPORT_FORMATS = ("markdown", "json", "comment", "junit")
APPTAINER_FORMATS = ("auto", "sif", "sandbox")

DEFAULT_EASYBUILD = "5.4.1"
DEFAULT_PREFIX = "/opt/easybuild"

# Container engines use Go's names, and dpkg its own.
OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64le"}
DPKG_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}
