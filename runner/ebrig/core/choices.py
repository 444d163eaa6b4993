"""Fixed names and defaults. Imports nothing, so that help and completion can use it."""

ARCHITECTURES = ("x86_64", "aarch64", "ppc64le")
# Each name with its class. `auto` tries the engines in this order.
ENGINE_CLASSES = {
    "docker": "ebrig.engines.docker:Docker",
    "podman": "ebrig.engines.podman:Podman",
    "apptainer": "ebrig.engines.apptainer:Apptainer",
}
RUNNER_CLASSES = {
    "local": "ebrig.jobs.local:LocalRunner",
    "slurm": "ebrig.jobs.slurm:SlurmRunner",
}
ENGINES = ("auto", *ENGINE_CLASSES)
EXECUTORS = tuple(RUNNER_CLASSES)
BATCH_SYSTEMS = EXECUTORS[1:]  # each has a table of its name in the settings
JOB_TABLES = (*BATCH_SYSTEMS, "gitlab", "github")
NETWORKS = ("default", "host")
RECIPE_FORMATS = ("docker", "apptainer")
REPORT_FORMATS = ("markdown", "json", "comment", "junit", "html", "cyclonedx")
AXES = ("os", "arch", "easybuild", "optarch", "gpus")
MODULE_SYNTAXES = ("Lua", "Tcl")
APPTAINER_FORMATS = ("auto", "sif", "sandbox")

DEFAULT_EASYBUILD = "5.4.1"
LAST_EASYBUILD_4 = "4.9.4"
# By EasyBuild's major version.
OLDEST_MODULES_TOOLS = {
    4: {"Lmod": "6.5.1", "EnvironmentModules": "4.0"},
    5: {"Lmod": "8.0", "EnvironmentModules": "4.3"},
}
DEFAULT_REPEAT = 3
DEFAULT_PREFIX = "/opt/easybuild"
GITHUB = "https://github.com"
GITHUB_ACCOUNT = "easybuilders"

# Container engines use Go's names, and dpkg its own.
OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64le"}
DPKG_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}
ARCHITECTURE_ALIASES = {
    **dict.fromkeys(["amd64", "x86-64", "x64"], "x86_64"),
    "arm64": "aarch64",
    **dict.fromkeys(["ppc64el", "power"], "ppc64le"),
}

# qemu's defaults are POWER8, on which EL9 does not start, and an Arm CPU that is slow to emulate.
EMULATED_CPUS = {"aarch64": "cortex-a72", "ppc64le": "power9"}
