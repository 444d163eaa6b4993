import shlex

import pytest

from ebrig.core.errors import UsageError
from ebrig.core.request import SETTINGS_OF_A_RUN, BuildRequest
from ebrig.core.settings import load_options
from ebrig.images.selection import options_with_system


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def options(**flags):
    return options_with_system({"os": "debian-12"} | flags)


def test_flag_beats_variable_beats_project_beats_user_beats_site(here, monkeypatch):
    assert options().prefix == "/opt/easybuild"
    for owner in ("site/ebrig", "user/ebrig", "project"):
        write(here.parent / owner / "ebrig.toml", f'prefix = "/{owner}"')
        assert options().prefix == f"/{owner}"
    monkeypatch.setenv("EBRIG_PREFIX", "/variable")
    assert options().prefix == "/variable"
    assert options(prefix="/flag").prefix == "/flag"


def test_a_flag_can_switch_a_setting_off(here):
    write(here / "ebrig.toml", "offline = true")

    assert (options().offline, options(offline=False).offline) == (True, False)


def test_a_systems_table_beats_its_own_file_only(here, monkeypatch):
    write(here / "ebrig.toml", 'base_image = "all:1"\n[systems."debian-11"]\nbase_image = "eleven:1"')

    assert [options(os=name).base_image for name in ("debian-11", "debian-12")] == ["eleven:1", "all:1"]
    monkeypatch.setenv("EBRIG_BOOTSTRAP", "1")
    assert (options(os="debian-11").base_image, options(os="debian-11").bootstrap) == (None, True)


def test_paths_start_at_the_settings_file_which_is_found_from_below(here, monkeypatch):
    write(here / "ebrig.toml", 'sources = "src"\nmount = ["data:/data:rw"]\n[matrix]\nos = ["debian-12"]')
    (here / "a/b").mkdir(parents=True)
    monkeypatch.chdir(here / "a/b")

    assert options().sources == (here / "src",)
    assert str(options().mount[0]) == f"{here}/data:/data:rw"
    (here / "a/.git").mkdir()
    assert options().sources == ()


def test_a_file_saved_on_windows(here):
    write(here / "ebrig.toml", '\ufeffengine = "podman"  \r\noffline = true\r\n')

    assert (options().engine, options().offline) == ("podman", True)


def test_lists_in_variables(here, monkeypatch):
    monkeypatch.setenv("EBRIG_SOURCES", "/one:/two words")
    monkeypatch.setenv("EBRIG_ENV", "A 'B=two words'")

    assert ([*map(str, options().sources)], options().env) == (["/one", "/two words"], ("A", "B=two words"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('engin = "docker"', "Unknown setting 'engin' in .*ebrig.toml. Did you mean 'engine'"),
        ('cache-dir = "x"', "Did you mean 'cache_dir'"),
        ('engine = "doker"', "engine in .*ebrig.toml: .* Did you mean 'docker'"),
        ("offline = 7", "offline in .*: Input should be a valid boolean"),
        ("sources = 7", "sources in .*: Input should be a valid"),
        ('base_image = ""', "base_image in .*: It is empty"),
        ("engine = docker", "not valid TOML.*line 1"),
        ('[systems."debian-12"]\nbase_imag = "x"', "Did you mean 'base_image'"),
        ('[systems."debain-12"]', "Unknown OS 'debain-12' in .*ebrig.toml. Did you mean 'debian-12'"),
        ("[systems.rhel-8.6]\nbootstrap = true", r'Write \[systems."rhel-8.6"\]'),
        ('[system."debian-12"]', "Did you mean 'systems'"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(here, text, expected):
    write(here / "ebrig.toml", text)

    with pytest.raises(UsageError, match=expected):
        options()


def test_only_a_near_miss_among_variables_is_an_error(monkeypatch):
    monkeypatch.setenv("EBRIG_MY_OWN_SCRIPT", "1")
    options()
    monkeypatch.setenv("EBRIG_CACHEDIR", "/tmp")

    with pytest.raises(UsageError, match="Did you mean 'EBRIG_CACHE_DIR'"):
        options()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (90, 90), ("1.5h", 5400), ("1h 30m", 5400), ("2min", 120), ("01:30:05", 5405)],
)
def test_durations(text, seconds):
    assert options(timeout=text).timeout == seconds


def test_a_mount_source_may_hold_a_colon(here):
    (here / "a:b").mkdir()

    mounts = options(mount=["a:b", "a:b:/c", "a:b:rw", "a:b:/c:ro"]).mount

    assert {mount.source for mount in mounts} == {here / "a:b"}
    places = [(mount.target, mount.writable) for mount in mounts]
    assert places == [(f"{here}/a:b", False), ("/c", False), (f"{here}/a:b", True), ("/c", False)]


def test_every_setting_is_a_flag_of_build(ebrig):
    usage = ebrig("build", "--help").out

    assert [name for name in SETTINGS_OF_A_RUN if f"--{name.replace('_', '-')} " not in usage] == []


def test_a_request_turns_back_into_its_command():
    chosen = options(arch="x86_64", offline=True, timeout="1h", env=["A=b c"], out="run")
    request = BuildRequest(easyconfigs=("a.eb",), eb_args=("--stop=patch",), options=chosen)

    assert shlex.join(request.to_arguments()) == (
        "ebrig build a.eb --os debian-12 --arch x86_64 --easybuild 5.4.1 --offline --env 'A=b c' "
        "--timeout 3600 -- --stop=patch"
    )


def test_a_variable_gives_several_easystack_entries(here, monkeypatch):
    monkeypatch.setenv("EBRIG_EASYSTACK_ENTRY", "a-1.0.eb b-1.0")

    assert load_options({}).easystack_entry == ("a-1.0.eb", "b-1.0.eb")
