"""What a job of a pipeline builds, and the remote cache that it finds in its CI system."""

import os

from ebrig.core.errors import UsageError
from ebrig.core.request import TRUST_ANY, BuildRequest, Options, RemoteOptions
from ebrig.matrix import collecting
from ebrig.matrix.cell import Cell, CellJob

NEEDS_A_KEY = (
    "Put an OpenSSH private key into a CI variable EBRIG_SIGN_KEY of the type File, or give --trust any. "
    "If the project has no container registry, also give --remote-cache."
)


def request_of(cell: Cell, job: CellJob) -> BuildRequest:
    request = cell.request.replace(options=with_project_registry(cell.request.options))
    if job.passed_in:
        report = collecting.own_report(job.passed_in / cell.name)
        builds = report.builds if report else []
        passed = tuple(
            each.easyconfig for each in builds if each.requested and each.status in ("built", "cached")
        )
        if not passed:
            raise UsageError(
                f"Nothing has passed in {job.passed_in / cell.name}, so there is nothing to export."
            )
        return request.replace(parts=passed).with_options(
            reuse=True, baseline=False, check=False, executor="local"
        )
    if not job.parts:
        return request
    if not request.options.remote_cache or request.options.no_cache:
        raise UsageError(
            "The jobs of a split pipeline pass their builds on through a remote cache.", NEEDS_A_KEY
        )
    # Whether a runner happens to have a GPU must not change the keys that the next job looks for.
    gpus = "none" if job.cpu_only else request.options.demanded_gpus or "none"
    return request.replace(parts=job.parts).with_options(
        push=True, gpus=gpus, baseline=False, executor="local"
    )


def with_project_registry(options: Options) -> Options:
    """Only if no remote cache is named, and it is known whose entries to trust."""
    repository = os.environ.get("CI_REGISTRY_IMAGE", "").lower()
    if options.remote_cache or not repository or not (options.trust or options.sign_key):
        return options
    options = options.replace(remote_cache=Options(remote_cache=(f"oci://{repository}/ebrig",)).remote_cache)
    return options if "push" in options.model_fields_set else options.replace(push=can_push(options))


def can_push(options: RemoteOptions) -> bool:
    is_writable = bool(options.remote_cache) and not options.remote_cache[0].startswith("http")
    return is_writable and bool(options.sign_key or TRUST_ANY in options.trust)
