"""The variables that Slurm gives a job."""

import os
from collections.abc import Mapping

_OF_SLURM = ("SLURM_", "SLURMD_")
_OF_THE_USER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_OF_THE_NODE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR")


def of_this_job() -> dict[str, str]:
    """Empty outside a job."""
    names = [name for name in os.environ if name.startswith(_OF_SLURM) and name not in _OF_THE_USER]
    return {name: os.environ[name] for name in names if "SLURM_JOB_ID" in os.environ}


def for_another_job(variables: Mapping[str, str]) -> dict[str, str]:
    """sbatch would pass on what describes this job, and the next would take it for its own."""
    dropped = [*of_this_job(), *_OF_THE_NODE]
    return {name: value for name, value in variables.items() if name not in dropped}
