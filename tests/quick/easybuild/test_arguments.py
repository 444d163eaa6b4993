import pytest

from ebrig.core.errors import UsageError
from ebrig.easybuild import arguments, easystack

GIVEN = arguments.parse(
    [
        "-dt",
        "--try-toolchain",
        "GCC,12",
        "--hide-deps=zlib",
        "-spatch",
        "--robot",
        "--ignore-test-failure",
    ]
)


def test_planning_gets_all():
    assert arguments.for_planning(GIVEN) == [
        *("-d", "--skip-test-cases", "--try-toolchain=GCC,12", "--hide-deps=zlib"),
        *("--stop=patch", "--ignore-test-failure"),
    ]


@pytest.mark.parametrize(
    ("requested", "needed", "expected"),
    [
        (True, False, "-d --skip-test-cases --hide-deps=zlib --stop=patch --ignore-test-failure"),
        (True, True, "-d --skip-test-cases --hide-deps=zlib --ignore-test-failure"),
        (False, True, "-d --hide-deps=zlib"),
    ],
)
def test_what_each_build_gets(requested, needed, expected):
    assert arguments.for_build(GIVEN, requested, needed) == expected.split()


def test_several_eula_options_become_the_one_list_that_easybuild_reads():
    given = arguments.parse(["--accept-eula-for=CUDA", "-d", "--accept-eula-for", "cuDNN,NCCL"])

    assert arguments.for_planning(given) == ["-d", "--accept-eula-for=CUDA,cuDNN,NCCL"]


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("-D", "ebrig plan"),
        ("--missing-modules", "ebrig plan"),
        ("--search=zlib", "run eb itself"),
        ("--new-pr", "GitHub token"),
        ("--dump-env-script", "ebrig shell"),
        ("--buildpath=/scratch", "--work-dir"),
        ("--check-contrib --inject-checksums", "once for each"),
    ],
)
def test_an_option_that_would_build_nothing_is_refused_with_the_way_to_do_it(words, remedy):
    with pytest.raises(UsageError) as refusal:
        arguments.parse(words.split())

    assert remedy in refusal.value.remedy


def read(here, text):
    (here / "stack.yml").write_bytes(text.encode())
    return [(entry.easyconfig, entry.words) for entry in easystack.read(here / "stack.yml")]


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", " \r\n")])
def test_an_easystack(here, saved):
    text = """\
easybuild_version: 4.9.4
easyconfigs:
  - zlib-1.3
  - bare-1.eb:
  - app-1.0.eb:
      options:
        try-software-version: 8.10
        debug: true
        rpath: False
        filter-deps: [zlib, M4]
        try-amend: [a=1, b=2]
"""
    words = "--try-software-version=8.10 --debug --disable-rpath --filter-deps=zlib,M4"
    words += " --try-amend=a=1 --try-amend=b=2"

    assert read(here, saved(text)) == [("zlib-1.3.eb", []), ("bare-1.eb", []), ("app-1.0.eb", words.split())]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "lists no easyconfigs"),
        ("easyconfigs:\n  a.eb\n  b.eb", "lists no easyconfigs"),
        ("easyconfig:\n  - a.eb", "Did you mean 'easyconfigs'"),
        ("easyconfigs:\n\t- a.eb", "not valid YAML.*line 2"),
        ("easyconfigs:\n  - a.eb:\n    options: {}", "one easyconfig in entry 1"),
        ("easyconfigs:\n  - a.eb\n  - b.eb:\n      option: {}", "in entry 2 .* Did you mean 'options'"),
        ("easyconfigs:\n  - a.eb:\n      options: [debug]", "name: value"),
    ],
)
def test_a_wrong_easystack(here, text, expected):
    with pytest.raises(UsageError, match=expected):
        read(here, text)
