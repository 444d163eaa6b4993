from pathlib import Path

import pytest

from tests.support.bundles import LaidOutRun


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "site/apps"


@pytest.fixture
def run(here, prefix):
    run = LaidOutRun(here / "run", prefix)
    run.add("lib", requested=False)
    run.app = run.add("app", files={"bin/app": "#!/bin/sh\necho app\n"}, needs=["lib/1.0"])
    return run


@pytest.fixture
def export(ebrig, run):
    def export(name="app.tar.zst", *options, source=run, **report):
        printed = ebrig("export", source.save(**report), "-o", name, *options)
        assert printed.code == 0, printed
        return Path(name).absolute()

    return export
