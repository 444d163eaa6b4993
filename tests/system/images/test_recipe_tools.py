"""The recipes of systems whose mirrors are out of reach, put to the real tools that can judge them."""

import re
import shutil
import subprocess

import docker
import pytest

from ebrig.core.request import Options
from ebrig.images.catalog import Catalogue
from ebrig.images.recipe import Recipe
from tests.support import testbed

SYSTEMS = Catalogue().systems
PAIRS = [(name, arch) for name, system in SYSTEMS.items() for arch in system.architectures]

# The archives' own layout, written out here so that it does not come from the catalogue.
EL7 = ["os", "updates"]
EL8 = ["BaseOS", "AppStream", "PowerTools"]
EL9 = ["BaseOS", "AppStream", "CRB"]
ALL = ["x86_64", "aarch64", "ppc64le"]
LAYOUT = [
    *((f"vault/{v}/{repo}/x86_64", v[:3]) for v in ("7.6.1810", "7.7.1908", "7.9.2009") for repo in EL7),
    *(
        (f"vault/altarch/{v}/{repo}/{a}", v[:3])
        for v in ("7.7.1908", "7.9.2009")
        for repo in EL7
        for a in ALL[1:]
    ),
    *((f"vault/{v}/{repo}/{a}/os", v[:3]) for v in ("8.4.2105", "8.5.2111") for repo in EL8 for a in ALL),
    *((f"alma-vault/8.6/{repo}/{a}/os", "8.6") for repo in EL8 for a in ALL),
    *((f"{d}/8/{repo}/{a}/os", "8.10") for d in ("alma", "rocky") for repo in EL8 for a in ALL),
    *((f"{d}/9/{repo}/{a}/os", "9.7") for d in ("alma", "rocky") for repo in EL9 for a in ALL),
    *((f"{d}/10/{repo}/{a}/os", "10.2") for d in ("alma", "rocky") for repo in EL9 for a in ALL),
    ("fedora/releases/45/Everything/x86_64/os", "45"),
    ("fedora/updates/45/Everything/x86_64", "epel"),
    *((f"epel-archive/7/{a}", "epel") for a in ALL),
    *(
        (f"{top}/Everything/{a}", "epel")
        for top in ("epel/8", "epel/9", "epel/10z", "epel-archive/8.4", "epel-archive/8.5")
        for a in ALL
    ),
]
MIRRORS = {"centos-vault": "vault", "almalinux": "alma", "almalinux-vault": "alma-vault"}
MIRRORS["opensuse"] = "pool"
MIRRORS |= {name: name for name in ("rocky", "epel", "epel-archive", "fedora")}
KEYS_IN_IMAGES = ["CentOS-7", "CentOS-7-aarch64", "CentOS-SIG-AltArch-7-ppc64le", "centosofficial"]
KEYS_IN_IMAGES += ["AlmaLinux", "rockyofficial", "Rocky-9", "Rocky-10", "fedora-45-x86_64"]
KEYS_ON_MIRRORS = [
    "alma/RPM-GPG-KEY-AlmaLinux",
    "alma/RPM-GPG-KEY-AlmaLinux-9",
    "epel-archive/RPM-GPG-KEY-EPEL-7",
]
KEYS_ON_MIRRORS += ["epel/RPM-GPG-KEY-EPEL-8", "epel/RPM-GPG-KEY-EPEL-9"]
KEYS_ON_MIRRORS += ["epel/RPM-GPG-KEY-EPEL-10", "alma/RPM-GPG-KEY-AlmaLinux-10"]


def recipe(name, arch, **options):
    return Recipe(SYSTEMS[name], arch, Options(**options))


def test_every_script_passes_shellcheck(folder):
    (folder / "ca.pem").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    site = {"ca_certificate": folder / "ca.pem", "mirror": ["http://m.example/a"]}
    scripts = {
        script for pair in PAIRS for options in ({}, site) for script in recipe(*pair, **options).scripts
    }
    for number, script in enumerate(scripts):
        (folder / f"{number}.sh").write_text(script)

    # `ulimit -n` is not POSIX, but the one system that needs it has bash as its sh.
    assert testbed.run("shellcheck", "--shell=sh", "--exclude=SC3045", *folder.glob("*.sh")) == ""
    assert len(scripts) > len(PAIRS)


@pytest.mark.slow
def test_apptainers_parser_reads_every_definition(cluster_project):
    definitions = {f"{name}-{arch}": recipe(name, arch).render("apptainer") for name, arch in PAIRS}
    definitions["control"] = definitions["centos-7-x86_64"] + "    echo {{ undefined }}\n"
    for name, definition in definitions.items():
        # Nothing is pulled, and %setup, which runs once the file is parsed, ends the build.
        offline = re.sub(r"Bootstrap: docker\nFrom: .*", "Bootstrap: scratch", definition)
        cluster_project.write(f"{name}.def", f"{offline}%setup\n    echo parsed {name}; false\n")
    cluster_project.rig.give(cluster_project.folder)
    loop = 'for d in *.def; do apptainer --silent build --sandbox image "$d"; done'

    result = cluster_project.rig.run("sh", "-c", loop, cwd=cluster_project.folder)

    assert set(re.findall(r"^parsed (\S+)", result.stdout, re.MULTILINE)) == definitions.keys() - {
        "control"
    }, result


def _spec(version, names):
    head = f"Name: all\nVersion: {version}\nRelease: 1\nSummary: -\nLicense: MIT\n"
    head += "BuildArch: noarch\n%description\n"
    return head + "".join(
        f"%package -n {name}\nSummary: -\n%description -n {name}\n%files -n {name}\n" for name in names
    )


def _make_archives(client, image, folder):
    """Empty, signed packages, whose version tells which release's archive they came from."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    names = {name for system in SYSTEMS.values() if system.uses_rpm for name in system.packages} - {"Lmod"}
    contents = {version: names for _, version in LAYOUT} | {
        "epel": {"Lmod", "fakeroot"},
        "7.6": names - {"python3"},
    }
    contents["ubi"] = names - {"rdma-core-devel"}
    for version, held in contents.items():
        (folder / f"{version}.spec").write_text(_spec({"ubi": "1"}.get(version, version), held))
    script = """
        gpg --batch --passphrase '' --quick-generate-key tests rsa2048 sign never
        gpg --armor --export > key
        for spec in *.spec; do
            rpmbuild --quiet -bb --define "_rpmdir $PWD/pool/${spec%.spec}" "$spec"
            rpmsign --define '_gpg_name tests' --define '__gpg /usr/bin/gpg' \\
                --addsign pool/"${spec%.spec}"/noarch/*.rpm > /dev/null
            createrepo_c --quiet "pool/${spec%.spec}"
        done
    """
    client.containers.run(
        image,
        ["sh", "-ec", script],
        volumes=[f"{folder}:/a"],
        working_dir="/a",
        network_mode="none",
        remove=True,
    )
    for path, target in [
        *((path, f"pool/{version}") for path, version in LAYOUT),
        *((key, "key") for key in KEYS_ON_MIRRORS),
    ]:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(folder / target)


@pytest.fixture
def install(project, web):
    """Runs a recipe's install script with real dnf. Returns its exit code, output and packages."""
    client, archives = docker.DockerClient(testbed.DOCKER_HOST), testbed.TESTBED / "rpm-archives"
    tools = "dnf zypper rpm createrepo-c gnupg"
    dockerfile = f"FROM {project.rig.image()['reference']}\n"
    dockerfile += f"RUN apt-get update && apt-get install --yes --no-install-recommends {tools}\n"
    dockerfile += "RUN ln -sf dnf /usr/bin/yum\n"

    def build_tools():
        path = testbed.TESTBED / "rpm-tools.Dockerfile"
        path.write_text(dockerfile)
        with path.open("rb") as file:
            client.images.build(fileobj=file, tag="localhost/rpm-tools", network_mode="host", rm=True)

    testbed.once("rpm-tools", build_tools, tools)
    testbed.once(
        "rpm-archives", lambda: _make_archives(client, "localhost/rpm-tools", archives), testbed.THIS_RUN
    )
    (project.folder / "www").symlink_to(archives)

    def run(name, arch, packages=(), key="key", ids=65536):
        mirror = [f"{archive}={web.url}/{path}" for archive, path in MIRRORS.items()]
        stock = "ubi" if SYSTEMS[name].keep_repositories else "gone"
        as_in_the_image = f"""
            mkdir -p /etc/pki/rpm-gpg /etc/yum.repos.d
            for name in {" ".join(KEYS_IN_IMAGES)}; do cp /a/{key} /etc/pki/rpm-gpg/RPM-GPG-KEY-$name; done
            printf '[stock]\\nname=stock\\nbaseurl={web.url}/pool/{stock}\\ngpgcheck=0\\n' \\
                > /etc/yum.repos.d/stock.repo
            mkdir -p /etc/zypp/repos.d
            echo '%_dbpath /var/lib/rpm' > ~/.rpmmacros  # where zypper writes; Debian's rpm reads elsewhere
            printf '[oss]\\nbaseurl=http://download.opensuse.org/45\\ngpgcheck=0\\n' \\
                > /etc/zypp/repos.d/oss.repo
            echo '   0   1000   {ids}' > /uid_map
            printf '#!/bin/sh\\necho FAKED $FAKEROOTDONTTRYCHOWN $2; shift; exec "$@"\\n' \\
                > /usr/local/bin/fakeroot
            chmod +x /usr/local/bin/fakeroot
        """
        script = as_in_the_image + recipe(name, arch, mirror=mirror, packages=packages).scripts[1]
        script = script.replace("/proc/self/uid_map", "/uid_map")
        script += "rpm --query --all --queryformat 'HAS %{NAME} %{VERSION}\\n'"
        command = [
            "docker",
            "--host",
            testbed.DOCKER_HOST,
            "run",
            "--rm",
            "--network=host",
            f"--volume={archives}:/a:ro",
        ]
        result = subprocess.run(
            [*command, "localhost/rpm-tools", "bash", "-c", script], capture_output=True, text=True
        )
        output = result.stdout + result.stderr
        return result.returncode, output, dict(re.findall(r"^HAS (\S+) (\S+)$", output, re.MULTILINE))

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arch", "gcc", "others"),
    [
        ("centos-7", "x86_64", "7.9", {"python3": "7.9"}),
        ("centos-7", "aarch64", "7.9", {}),
        ("centos-7.6", "x86_64", "7.6", {"python3": "7.7"}),
        ("centos-7.6", "ppc64le", "7.7", {}),  # this mirror lacks 7.6 for POWER
        ("centos-7.7", "x86_64", "7.7", {}),
        ("rhel-8.4", "ppc64le", "8.4", {"python2": "8.4"}),
        ("rhel-8.6", "x86_64", "8.6", {}),
        ("rhel-8", "x86_64", "1", {"rdma-core-devel": "8.10"}),  # UBI's, though AlmaLinux's is newer
        ("rhel-9", "aarch64", "1", {"rdma-core-devel": "9.7"}),
        ("rocky-8", "x86_64", "8.10", {}),
        ("rocky-9", "ppc64le", "9.7", {}),
        ("almalinux-8", "aarch64", "8.10", {}),
        ("almalinux-9", "x86_64", "9.7", {}),
        ("almalinux-10", "ppc64le", "10.2", {}),
        ("rocky-10", "x86_64", "10.2", {}),
        ("fedora-45", "x86_64", "45", {}),
    ],
)
def test_dnf_installs_each_package_from_the_right_release(install, name, arch, gcc, others):
    code, output, installed = install(name, arch)

    assert code == 0, output
    assert SYSTEMS[name].packages <= installed.keys()
    assert "FAKED" not in output
    assert {"gcc": gcc, "Lmod": "epel", **others}.items() <= installed.items()


@pytest.mark.slow
def test_zypper_installs_from_the_mirror(install):
    code, output, installed = install("opensuse-leap-15", "x86_64")

    assert (code, SYSTEMS["opensuse-leap-15"].packages - installed.keys()) == (0, set()), output


@pytest.mark.slow
@pytest.mark.parametrize("name", ["centos-7", "rocky-9", "opensuse-leap-15"])
def test_a_missing_package_fails_the_script(install, name):
    code, output, _ = install(name, "x86_64", packages=["absent-devel"])

    assert (code != 0, "absent-devel" in output) == (True, True)


@pytest.mark.slow
def test_with_a_single_id_the_packages_are_installed_under_the_images_own_fakeroot(install):
    """A script stands in for the program, as the packages here are empty."""
    code, output, installed = install("centos-7", "x86_64", ids=1)

    assert (code, "FAKED 1 yum" in output, installed["fakeroot"]) == (0, True, "epel"), output


@pytest.mark.slow
def test_packages_are_checked_against_their_key(install):
    code, output, _ = install("rocky-9", "x86_64", key="epel.spec")

    assert (code != 0, "GPG" in output) == (True, True), output


@pytest.mark.parametrize(
    ("name", "identity", "release", "accepted"),
    [
        ("centos-7.6", "centos", "CentOS Linux release 7.6.1810 (Core)", True),
        ("centos-7.6", "centos", "CentOS Linux release 7.9.2009 (Core)", False),
        ("rhel-8.4", "centos", "CentOS Linux release 8.4.2105", True),
        ("rhel-8.4", "rhel", "Red Hat Enterprise Linux release 8.4 (Ootpa)", True),
        ("rhel-8", "rhel", "Red Hat Enterprise Linux release 8.10 (Ootpa)", True),
        ("rhel-8", "rocky", "Rocky Linux release 8.10 (Green Obsidian)", False),
    ],
)
def test_the_release_check(folder, name, identity, release, accepted):
    (folder / "os-release").write_text(f'NAME="A name"\nID="{identity}"\nID_LIKE="rhel"\nVERSION_ID="0"\n')
    (folder / "redhat-release").write_text(release + "\n")
    script = recipe(name, "x86_64").scripts[0].replace("/etc/", f"{folder}/")

    result = subprocess.run(["sh", "-c", script], capture_output=True, text=True)

    assert (result.returncode == 0, f"not {name}" in result.stderr) == (accepted, not accepted)
