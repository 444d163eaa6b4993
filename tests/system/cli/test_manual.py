import shutil

import pytest

from tests.support import github, manual, testbed

TUTORIAL = testbed.CHECKOUT / "docs/tutorial.md"
CLUSTER = testbed.CHECKOUT / "docs/cluster.md"
GUIDES = [page for page in manual.PAGES if manual.examples(page) and page not in (TUTORIAL, CLUSTER)]


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_page_shows_what_its_commands_print(project, page):
    follow(page, project)


def test_the_page_on_clusters_shows_what_its_commands_print(cluster_project, start_slurm):
    start_slurm()
    follow(CLUSTER, cluster_project)


def test_the_tutorial_works_with_apptainer_and_no_root(cluster_project):
    mirror = cluster_project.folder / ".mirror"
    repository = github.Repository(mirror, "easyconfigs")
    repository.commit({"README": ""})
    examples = {12345: "site/easyconfigs/n/nodeinfo", 12346: "altstack", 12348: "hello"}
    for number, name in examples.items():
        added = list((testbed.CHECKOUT / "examples" / name).iterdir())
        repository.pull_request(number, ({f"x/{number}/{path.name}": path.read_text() for path in added},))
    repository.pull_request(12347, ({"README": "More words."},))

    with github.serving() as server:
        server.threads |= {number: [] for number in range(12345, 12349)}
        variables = {
            "SCRATCH": str(cluster_project.rig.cache.parent),
            "EBRIG_GIT_MIRROR": str(mirror),
            "EBRIG_GITHUB_URL": server.url,
            "GITHUB_TOKEN": github.TOKEN,
        }
        follow(TUTORIAL, cluster_project, variables, {server.url: "https://github.com"})

    [comment] = server.threads[12345]
    assert "**SUCCESS**" in comment["body"]


def follow(page, project, variables=None, shown_as=None):
    """Runs the page's examples as its reader would, in a folder that has the repository's examples."""
    rig = project.rig
    shutil.copytree(testbed.CHECKOUT / "examples", project.folder / "examples")
    project.name_the_bases("debian-11", "debian-12")
    rig.give(project.folder)
    variables = {"PATH": f"{rig.program.parent}:{rig.environment['PATH']}", **(variables or {})}
    shown_as = {str(project.folder): "/home/you/ebrig", **(shown_as or {})}

    shell_state, transcript, wrong = [], [], []
    for example in manual.examples(page):
        script = "\n".join(["exec 2>&1", *shell_state, example.command])
        result = rig.run("sh", "-c", script, cwd=project.folder, env=variables)
        printed = result.stdout
        for real, shown in shown_as.items():
            printed = printed.replace(real, shown)
        transcript.append(f"$ {example.command}\n{printed}")
        if result.code != example.exit_code or not example.shows(printed):
            wrong.append(f"{transcript[-1]}The exit code was {result.code}.")
        if example.command.startswith(("export ", "cd ")):
            shell_state.append(example.command)
    saved = testbed.CHECKOUT / "test-results/manual" / f"{page.stem}.txt"
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.write_text("".join(transcript))
    assert not wrong, "\n".join(wrong)

    for script in manual.blocks(page, "python"):
        result = rig.run("python", "-c", script, cwd=project.folder, env=variables)
        assert (result.code, result.stdout.split()[:1]) == (0, ["success"]), result
