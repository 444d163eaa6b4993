import re

import pytest

from ebrig.catalog import Catalogue

SYSTEMS = list(Catalogue().systems)


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_recipe_is_one_self_contained_file(ebrig, system):
    dockerfile = ebrig("render", "--os", system, "--arch", "x86_64").out
    definition = ebrig("render", "--os", system, "--arch", "x86_64", "--format", "apptainer").out

    base = Catalogue().get(system).base
    assert set(re.findall(r"^[A-Z]+", dockerfile, re.MULTILINE)) == {"FROM", "RUN"}
    assert f"\nFROM {base}\n" in dockerfile
    assert f"\nBootstrap: docker\nFrom: {base}\n" in definition
    assert re.findall(r"^%\w+", definition, re.MULTILINE) == ["%post"]


def test_a_pair_that_does_not_exist_is_refused(ebrig):
    printed = ebrig("render", "--os", "debian-11", "--arch", "ppc64le")

    assert (printed.code, "no Debian 11 for ppc64le" in printed.err) == (2, True)


def test_the_base_and_packages_of_a_site(ebrig, here):
    (here / "ebrig.toml").write_text(
        '[systems."debian-12"]\nbase_image = "site.example/d:12"\npackages = ["bc"]'
    )

    recipe = ebrig("render", "--os", "debian-12").out

    assert "FROM site.example/d:12\n" in recipe
    assert " bc " in recipe
