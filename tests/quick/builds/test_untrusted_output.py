"""What a container wrote must not lead the host anywhere else."""

import json

import pytest

from ebrig.builds.execute.prefix import Prefix
from ebrig.builds.tree import Tree
from ebrig.core.files.trees import remove_tree
from ebrig.core.log import Log
from ebrig.core.masking import Secrets
from ebrig.core.plan import KeyedNode
from ebrig.core.report import Build, Finding, Report
from ebrig.core.secrets import is_secret, secrets_in
from ebrig.easybuild.events import AgentEvents


def tree(root, name):
    node = KeyedNode(
        id=name, path=name, install_dir=f"software/{name}/1", module_file=f"modules/all/{name}/1"
    )
    return Tree(node, root / name)


@pytest.fixture
def private(here):
    (here / "private/1").mkdir(parents=True)
    (here / "private/1/key").write_text("secret-key")
    return here / "private"


@pytest.mark.parametrize("link", ["software/base", "software/base/1"])
def test_a_link_in_a_dependency_is_never_mounted_or_read(here, private, link):
    base = tree(here, "base")
    (base.root / link).parent.mkdir(parents=True)
    (base.root / link).symlink_to(private)

    mounts = Prefix(tree(here, "app"), "/opt").assemble([base])

    assert [mount.source for mount in mounts] == [here / "app"]
    assert (here / "app" / link).is_symlink()


def test_nothing_is_written_or_removed_through_a_link(here, private):
    linking, writing, app = tree(here, "linking"), tree(here, "writing"), tree(here, "app")
    linking.root.mkdir()
    (linking.root / "modules").symlink_to(private)
    (writing.root / "modules/1").mkdir(parents=True)
    (writing.root / "modules/1/key").write_text("secret-key")
    (writing.root / "modules/planted").touch()

    prefix = Prefix(app, "/opt")
    prefix.assemble([linking, writing])
    prefix.take_apart()
    remove_tree(linking.root)

    assert sorted(path.name for path in private.rglob("*")) == ["1", "key"]


@pytest.mark.parametrize("line", [b"{", b"[]", b'{"event": "step_ended"}', b"\xff", b'{"event": "ended"}'])
def test_a_garbled_event_rules_out_success(line):
    record = AgentEvents()
    record.add(line)
    record.add(b'{"event": "ended", "exit_code": 0, "error": null}')

    assert not record.ended_well


def test_a_planned_path_cannot_leave_the_prefix():
    record = AgentEvents()
    record.add(
        json.dumps({"event": "node", "node": {"id": "a", "path": "a", "install_dir": "../../etc"}}).encode()
    )

    assert (record.nodes, "stays inside" in record.garbled) == ([], True)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GITHUB_TOKEN", "abc", True),
        ("api_key", "abc", True),
        ("https_proxy", "http://me:pass@proxy", True),
        ("ANYTHING", "ghp_0123456789abcdefghij", True),
        ("https_proxy", "http://proxy:3128", False),
        ("TOKEN_FILE", "/home/me/token", False),
        ("KEYBOARD", "dvorak", False),
        ("DB_PWD", "abc", True),
        ("PWD", "/home/me", False),
        ("OLDPWD", "/home/me", False),
        ("INDEX", "https://abc@host/simple", True),
        ("REMOTE", "ssh://git@host/a.git", False),
        ("ARCHIVE", "https://host/a.tar?private_token=abc", True),
    ],
)
def test_what_counts_as_a_secret(name, value, secret):
    assert is_secret(name, value) == secret


def test_a_secret_is_masked_across_chunks_and_not_through_links(here, private):
    secrets = Secrets(["secret-key"])
    (here / "run").mkdir()
    (here / "run/link").symlink_to(private / "1/key")
    (here / "run/binary").write_bytes(b"\0secret-key\0")
    with Log(here / "run/log", secrets) as log:
        log.write(b"is secr")
        log.write(b"et-key.")

    assert secrets.scrub(here / "run") == [here / "run/binary"]
    assert (here / "run/binary").read_bytes() == b"\0**********\0"
    assert (here / "run/log").read_text() == "is **********."
    assert (private / "1/key").read_text() == "secret-key"


@pytest.mark.parametrize("secret", ["failed", "status", "easybuild"])
def test_no_secret_can_damage_a_report(secret):
    report = Report(
        status="failed", succeeded=0, total=1, findings=[Finding(kind="any", message=f"a {secret}")]
    )

    masked = json.loads(Secrets([secret]).mask_model(report).model_dump_json())

    assert (masked["status"], masked["findings"][0]["message"]) == ("failed", "a " + "*" * len(secret))
    assert "easybuild" in masked


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("https://t0ken@host", {"t0ken"}),
        ("git+https://t0ken:x-oauth-basic@host", {"t0ken"}),
        ("https://alice:p%40ss@host", {"p%40ss", "p@ss"}),
    ],
)
def test_which_part_of_an_address_is_the_secret(address, parts):
    assert set(secrets_in(address)) == parts


@pytest.mark.parametrize("ending", [b"\r", b" "])
@pytest.mark.parametrize("offset", range(0, 40, 3))
def test_no_cut_of_an_endless_line_splits_a_secret(here, ending, offset):
    text = b"." * offset + (b"secret-key-longer secret-key" + ending) * 40_000

    with Log(here / "log", Secrets(["secret-key", "secret-key-longer"])) as log:
        for start in range(0, len(text), 1 << 16):
            log.write(text[start : start + (1 << 16)])

    assert (set((here / "log").read_bytes()) <= set(b".* \r"), (here / "log").stat().st_size) == (
        True,
        len(text),
    )


def test_a_private_value_is_masked_where_a_build_is_quoted_and_nowhere_else():
    build = Build(easyconfig="solver-1.eb", status="failed", module="solver/1", failed_tests=["solver"])

    masked = Secrets(private=["solver"]).mask_model(build)

    assert (masked.easyconfig, masked.module, masked.failed_tests) == ("solver-1.eb", "solver/1", ["******"])
