import io
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from dockerfile_parse import DockerfileParser
from spython.main.parse.parsers import SingularityParser

from ebrig.core.errors import UsageError
from ebrig.core.request import Options
from ebrig.images import site_recipe
from ebrig.images.catalog import Catalogue
from ebrig.images.recipe import Recipe

CHECKOUT = Path(__file__).parents[3]
SYSTEMS = Catalogue().systems
PAIRS = [(name, arch) for name, system in SYSTEMS.items() for arch in system.architectures]


def words(text):
    return [word for word in text.split() if word != "\\"]


@pytest.mark.parametrize(("name", "arch"), PAIRS)
def test_both_formats_say_the_same(here, name, arch):
    recipe = Recipe(SYSTEMS[name], arch, Options())
    (here / "recipe.def").write_text(recipe.render("apptainer"))

    dockerfile = DockerfileParser(fileobj=io.BytesIO(recipe.render("docker").encode()))
    [definition] = SingularityParser("recipe.def").recipe.values()

    assert dockerfile.baseimage == definition.fromHeader == SYSTEMS[name].base_image
    assert {each["instruction"] for each in dockerfile.structure} <= {"COMMENT", "FROM", "ARG", "RUN"}
    commands = [each["value"] for each in dockerfile.structure if each["instruction"] == "RUN"]
    assert words(" ".join(commands)) == words(
        " ".join(line for line in definition.install if line[:1] != "#")
    )
    assert definition.files == []
    for script in [*commands, *recipe.scripts]:
        assert subprocess.run(["sh", "-n", "-c", script]).returncode == 0
    # Where a line does not end a command, the two formats would differ.
    assert all(
        line.endswith((";", "\\", " then", "else", " do", " in"))
        for s in recipe.scripts
        for line in s.splitlines()
    )


@pytest.mark.parametrize("name", ["centos-7", "rhel-8", "ubuntu-20.04"])
@pytest.mark.parametrize(
    ("file", "options"), [("Dockerfile", []), ("Apptainer.def", ["--format", "apptainer"])]
)
def test_the_rendered_recipes_are_current(ebrig, name, file, options):
    kept = (CHECKOUT / "containers/recipes" / name / file).read_text()

    assert ebrig("render", "--os", name, "--arch", "x86_64", *options).out == kept, (
        "run scripts/render-recipes"
    )


def test_the_scheduled_jobs_cover_the_catalogue():
    pipeline = CHECKOUT / ".gitlab-ci.yml"
    rows = yaml.safe_load(pipeline.read_text())["images"]["parallel"]["matrix"]

    listed = (
        [value] if isinstance(value, str) else value for row in rows for value in (row["OS"], row["ARCH"])
    )
    assert sorted(
        pair for axes in zip(listed, listed, strict=True) for pair in itertools.product(*axes)
    ) == sorted(PAIRS)
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci", pipeline]
    assert subprocess.run(check).returncode == 0


def test_the_manual_says_of_each_system_what_os_does(ebrig):
    manual = (CHECKOUT / "docs/systems.md").read_text()

    for system in json.loads(ebrig("os", "--json").out):
        [row] = re.findall(rf"^\|[^|]*`{re.escape(system['id'])}`.*", manual, re.MULTILINE)
        assert row.split("|")[-2].strip() == (", ".join(system["built_on"]) or "not yet")
    assert re.search(r"rhel-8.6 .* not yet +AlmaLinux 8.6 stands in", ebrig("os").out)


@pytest.mark.parametrize(
    ("name", "arch", "nearest"),
    [
        ("rocky-8", "ppc64le", "almalinux-8"),
        ("centos-7.7", "aarch64", "centos-7"),
        ("debian-11", "ppc64le", "ubuntu-20.04"),
    ],
)
def test_a_pair_that_does_not_exist_is_refused_with_the_nearest(ebrig, name, arch, nearest):
    printed = ebrig("render", "--os", name, "--arch", arch)

    assert (printed.code, printed.err.split()[-1]) == (2, f"{nearest}.")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (("CentOS 7", "amd64"), ("centos-7", "x86_64")),
        (("RHEL8", "POWER"), ("rhel-8", "ppc64le")),
        (("rockylinux:9", "arm64"), ("rocky-9", "aarch64")),
    ],
)
def test_names_as_people_type_them(ebrig, typed, meant):
    assert ebrig("render", "--os", typed[0], "--arch", typed[1]) == ebrig(
        "render", "--os", meant[0], "--arch", meant[1]
    )


def test_a_site_with_a_subscription_uses_its_own_image_and_repositories(ebrig, here):
    (here / "ebrig.toml").write_text(
        '[systems."rhel-8.6"]\nbase_image = "site.example/rhel:8.6"\nrepositories = {}\n'
        'modules_tool = "EnvironmentModules"\npackages = ["pam-devel"]'
    )

    recipe = ebrig("render", "--os", "rhel-8.6").out

    assert {"site.example/rhel:8.6", "pam-devel", "environment-modules"} <= set(
        recipe.replace(";", " ").split()
    )
    assert not re.search(r"baseurl|rm -f /etc/yum|Lmod", recipe)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('title = "Ours"', 'A new system needs a line such as extends = "rocky-9"'),
        ('extends = "roky-9"', "Did you mean 'rocky-9'"),
        ('extends = "rocky-9"\nrelease = "9; reboot"', "release of .* is not a version"),
        ('extends = "rocky-9"\ntitle = "a\\nRUN reboot"', "(?s)title of .* one line"),
        ('extends = "rocky-9"\nrepositories.a.urls = ["{roky}/9"]', "Did you mean 'rocky'"),
    ],
)
def test_a_wrong_entry_of_a_site(ebrig, here, table, expected):
    (here / "ebrig.toml").write_text(f"[systems.ours]\n{table}")

    printed = ebrig("render", "--os", "ours")

    assert printed.code == 2
    assert re.search(expected, printed.err)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("USER builder\nRUN make", "line 2: USER would be ignored"),
        ('SHELL ["bash", "-c"]', "line 2: SHELL has no equivalent"),
        ("ADD a.tar.gz /opt", "line 2: ADD"),
        ("COPY --chown=5 a /a", "--chown has no equivalent"),
        ("COPY absent /a", "not beside the Dockerfile"),
        ("FROM other:1", "second stage"),
        ("ARG V=1\nENV A=$V", "line 3: ENV uses an ARG"),
        ("ENV A=$(date)", "a shell would act on"),
        ("RUN echo {{ a }}", "holds {{"),
        ("RUN <<END\nmake\nEND", "needs BuildKit"),
    ],
)
def test_what_converting_a_dockerfile_would_lose_is_an_error(here, lines, expected):
    (here / "Dockerfile").write_text(f"FROM site.example/base:1\n{lines}\n")

    with pytest.raises(UsageError) as refusal:
        site_recipe.read(here / "Dockerfile", "x86_64").render("apptainer")

    assert expected in "\n".join([refusal.value.message, *refusal.value.evidence])


def test_a_definition_is_known_by_its_files(here):
    (here / "site.def").write_text("Bootstrap: docker\nFrom: a:1\n%files\n    note /note\n%post\n    true\n")
    digests = set()
    for text in ("first", "second"):
        (here / "note").write_text(text)
        digests.add(site_recipe.read(here / "site.def", "x86_64").digest())

    assert len(digests) == 2
    with pytest.raises(UsageError, match="Use --engine apptainer"):
        site_recipe.read(here / "site.def", "x86_64").render("docker")


def test_centos_7_has_a_second_vault_unless_a_mirror_is_given(ebrig):
    usual = ebrig("render", "--os", "centos-7").out
    mirrored = ebrig("render", "--os", "centos-7", "--mirror", "centos-vault=http://127.0.0.1:9/vault").out

    assert usual.index("https://vault.centos.org/7") < usual.index(
        "https://archive.kernel.org/centos-vault/7"
    )
    assert "archive.kernel.org" not in mirrored


def test_centos_7_keeps_its_locale_when_glibc_is_updated(here):
    (here / "yum.conf").write_text("[main]\noverride_install_langs=en_US.UTF-8\n")
    scripts = "\n".join(Recipe(SYSTEMS["centos-7"], "aarch64", Options()).scripts)
    [line] = [line for line in scripts.splitlines() if "override_install_langs" in line]

    subprocess.run(["sh", "-c", line.replace("/etc/", "")], check=True)

    assert (here / "yum.conf").read_text() == "[main]\noverride_install_langs=en_US.utf8\n"
