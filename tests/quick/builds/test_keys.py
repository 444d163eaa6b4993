"""A key changes with all that shapes a build, and with nothing else."""

from pathlib import Path

import pytest
from hypothesis import given, strategies

from ebrig.builds.actions.factory import ActionFactory
from ebrig.builds.actions.keys import with_keys
from ebrig.core.host import cpu
from ebrig.core.plan import Input, KeyedNode, KeyedPlan
from ebrig.core.request import Options, TheirBuilds
from ebrig.easybuild.easyconfig import without_comments
from ebrig.easybuild.events import ImageFacts
from ebrig.easybuild.releases import Release
from ebrig.easybuild.tasks import AgentTasks

UNKNOWN = dict.fromkeys(["os_name", "os_version", "glibc", "gcc", "modules_tool"])
FACTS = ImageFacts(**UNKNOWN, arch="x86_64", python="3", python_path="", locale="C", packages={})
# For each node, which of those before it it needs.
graphs = strategies.integers(1, 7).flatmap(
    lambda count: strategies.tuples(*(strategies.sets(strategies.integers(0, n)) for n in range(count)))
)
variables = strategies.dictionaries(strategies.sampled_from("ABC"), strategies.text("ab =\0,", max_size=3))


def keyed(graph=(), edited=None, variables=None, arguments=(), optarch=None, theirs=None):
    needs = [set(), *graph]
    unused = Path("/unused")
    tasks = AgentTasks(Options(), variables or {}, [], FACTS, unused, None, unused, "5", optarch=optarch)
    nodes = [
        KeyedNode(
            id=str(n),
            path=f"n{n}.eb",
            dependencies=map(str, each),
            arguments=arguments,
            own_files={f"n{n}.eb": Input(kind="easyconfig", name=f"n{n}.eb", digest=str(n == edited))},
        )
        for n, each in enumerate(needs)
    ]
    factory = ActionFactory.make(tasks, Release("5", "code", unused, unused, None), "image", {}, theirs)
    return KeyedPlan(nodes=with_keys(nodes, factory, None, theirs))


@given(graphs, strategies.integers(0, 7))
def test_an_edit_changes_its_own_key_and_its_dependants_and_no_other(graph, edited):
    before, after = keyed(graph), keyed(graph, edited)

    changed = {old.id for old, new in zip(before.nodes, after.nodes, strict=True) if old.key != new.key}

    assert changed == before.with_dependants(lambda node: node.id == str(edited))


@given(variables, variables)
def test_variables_count_by_value_and_not_by_order(first, second):
    keys = [keyed(variables=each).nodes[0].key for each in (first, dict(reversed(second.items())))]

    assert (keys[0] == keys[1]) == (first == second)


@given(strategies.permutations(["--rpath", "--umask=022", "--debug", "--parallel=3"]))
def test_the_order_of_options_and_the_harmless_ones_do_not_count(arguments):
    key = keyed(arguments=arguments).nodes[0].key

    assert key == keyed(arguments=["--rpath", "--umask=022"]).nodes[0].key
    assert key != keyed(arguments=["--disable-rpath", "--umask=022"]).nodes[0].key


@pytest.mark.parametrize(
    ("name", "values", "same"),
    [
        ("CI_JOB_TOKEN", ["first-token", "the-second-token"], True),
        ("INDEX", ["https://me:first-word@host/a", "https://me:second-word@host/a"], True),
        ("INDEX", ["https://me:one-word@stable/a", "https://me:one-word@nightly/a"], False),
        ("SITE_AUTH", ["on", "off"], False),
        ("WITH_AUTH", ["kerberos", "openldap"], False),
        ("SITE_API_KEY", ["first-token", "the-second-token"], True),
        ("LICENSE_KEY", ["ABCD-1234-EFGH", "ABCD-1234-WXYZ"], False),
        ("SORT_KEY", ["by-name", "by-size"], False),
        ("MAX_TOKENS", ["1000000", "2000000"], False),
    ],
)
def test_a_new_token_keeps_the_key_and_a_new_choice_does_not(name, values, same):
    first, second = (keyed(variables={name: value}).nodes[0].key for value in values)

    assert (first == second) == same


PLAIN = b'name = "app"\ntext = """a\n\n# not a comment\n"""\nsources = [\n    "a#b",\n]\n'


@pytest.mark.parametrize(
    ("edited", "is_same"),
    [
        (b"# Author\n\n" + PLAIN + b"\n\n  # the end", True),
        (PLAIN.replace(b'"app"', b'"app"  # caf\xc3\xa9 \xff').replace(b"[\n", b"[ # a\n  # b\n\n"), True),
        (PLAIN.replace(b"\n", b"\r\n").rstrip(), True),
        (PLAIN.replace(b"a\n\n", b"a\n"), False),
        (PLAIN.replace(b"not a", b"no"), False),
        (PLAIN.replace(b"#b", b"#c"), False),
        (b"# coding: latin-1\n" + PLAIN, False),
    ],
)
def test_comments_and_blank_lines_do_not_count_outside_strings(edited, is_same):
    assert (without_comments(edited) == without_comments(PLAIN)) == is_same


def keyed_on(monkeypatch, host, optarch, theirs=None):
    monkeypatch.setattr(cpu.archspec.cpu, "host", lambda: cpu.archspec.cpu.TARGETS[host])
    monkeypatch.setattr(cpu, "_listed_features", set)
    return keyed([{0}], optarch=optarch, theirs=theirs).nodes[1]


@pytest.mark.parametrize(
    ("builder", "user", "optarch", "serves"),
    [
        ("haswell", "cascadelake", "GENERIC", True),
        ("haswell", "cascadelake", "-march=haswell", True),
        ("cascadelake", "haswell", "GENERIC", False),
        ("zen2", "cascadelake", "GENERIC", False),
        ("haswell", "cascadelake", None, False),
        ("haswell", "cascadelake", "-march=native", False),
    ],
)
def test_an_entry_for_an_explicit_target_serves_a_cpu_with_all_its_builders_features(
    monkeypatch, builder, user, optarch, serves
):
    built, wanted = keyed_on(monkeypatch, builder, optarch), keyed_on(monkeypatch, user, optarch)

    assert built.key != wanted.key
    assert (built.key in wanted.other_keys) == serves


def test_reproducing_takes_their_native_entries_but_keeps_what_it_builds_apart(monkeypatch):
    theirs = keyed_on(monkeypatch, "haswell", None)
    named = TheirBuilds(optarch=None, microarch="haswell", image_id=None)

    ours = keyed_on(monkeypatch, "cascadelake", "-march=haswell", named)

    assert theirs.key in ours.other_keys
    assert ours.key != keyed_on(monkeypatch, "cascadelake", "-march=haswell").key
