"""Reports in the layouts that EasyBuild posts, with the parts that a test cares about filled in."""

SYSTEM = "node1 - Linux RHEL 8.6, x86_64, AMD EPYC 7452 32-Core Processor (zen2), Python 3.6.8"


def comment(system=SYSTEM, passed=False, link="https://gist.github.com/someone/none", above=""):
    return (
        f"Test report by @someone\n{above}**{'SUCCESS' if passed else 'FAILED'}**\n"
        f"Build succeeded for {int(passed)} out of 1 (1 easyconfigs in total)\n{system}\n"
        f"See {link} for a full test report.\n"
    )


def full_report(easyconfig="app-1.0.eb", versions=("4.9.4", "4.9.4"), options=(), log="", number=7, **system):
    facts = {"cpu arch": "x86_64", "os name": "RHEL", "os version": "8.6", "glibc version": "2.28"}
    facts |= {name.replace("_", " "): value for name, value in system.items()}
    lines = [
        f"Test report for PR(s) https://github.com/easybuilders/easybuild-easyconfigs/pull/{number}\n",
        "#### Test result\nBuild succeeded for 0 out of 1 (1 easyconfigs in total)\n",
        "#### Overview of tested easyconfigs (in order)",
        f" * **FAIL (build issue)** _{easyconfig}_ {f'(partial log available at {log})' if log else ''}\n",
        "#### Time info\n * start: Fri, 01 Mar 2024 10:00:00 +0000 (UTC)\n",
        f"#### EasyBuild info\n * easybuild-framework version: {versions[0]}",
        f" * easybuild-easyblocks version: {versions[1]}",
        f" * command line:\n```\neb --from-pr {number} {' '.join(options)}\n```",
        " * full configuration (includes defaults):\n```",
        *options,
        "````\n\n#### System info",
        *(f" * _{name}:_ {value}" for name, value in facts.items()),
        "\n#### Environment\n```\nLANG = C\n```\n",
    ]
    return "\n".join(lines)
