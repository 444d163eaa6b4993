import html
import json
import re
import subprocess
import sys

import pytest

from tests.support import matrices, testbed

# Runs in a page that holds the report in a frame, since the report itself allows no script.
MEASURE = """
onload = () => {
  const page = frames[0].document, style = element => frames[0].getComputedStyle(element);
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, n) => sum + v * [0.2126, 0.7152, 0.0722][n], 0.05);
  const behind = e => style(e).backgroundColor == "rgba(0, 0, 0, 0)"
    ? behind(e.parentElement) : style(e).backgroundColor;
  const contrast = e => Math.exp(Math.abs(Math.log(light(style(e).color) / light(behind(e)))));
  const all = selector => [...page.querySelectorAll(selector)];
  const texts = all("body *").filter(e => e.textContent.trim());
  const overflow = e => e.scrollWidth - e.clientWidth;
  document.body.textContent = JSON.stringify({
    overflow: Math.max(overflow(page.documentElement), overflow(page.querySelector(".scroll"))),
    grid: all(".grid tbody tr").map(row => [...row.querySelectorAll("td")].map(cell => cell.innerText[0])),
    bottom: page.querySelector(".grid").getBoundingClientRect().bottom,
    contrast: Math.min(...texts.map(contrast)),
    smallest: Math.min(...texts.map(e => parseFloat(style(e).fontSize))),
    dark: light(behind(page.body)) < 0.2,
    bars: all(".bar").filter(bar => bar.offsetWidth > 0).length,
    lost: all("a[href^='#']").filter(link => !page.querySelector(link.getAttribute("href"))).length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
  });
};
"""


@pytest.mark.parametrize("is_dark", [False, True], ids=["light", "dark"])
def test_thirty_easyconfigs_on_twelve_systems_are_readable(folder, is_dark):
    subprocess.run([sys.executable, "-m", "ebrig", "matrix", *matrices.write_wide_matrix(folder)], cwd=folder)
    report = html.escape((folder / "out/matrix.html").read_text())
    frame = f'<script>{MEASURE}</script><iframe width="1400" height="1000" srcdoc="{report}"></iframe>'
    (folder / "frame.html").write_text(
        f'<meta charset="utf-8"><meta name="color-scheme" content="light dark">{frame}'
    )
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}/profile"]
    browser += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser += [f"--blink-settings=preferredColorScheme={int(not is_dark)}"]

    dom = testbed.run(*browser, "--dump-dom", (folder / "frame.html").as_uri(), timeout=120)

    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert (seen["overflow"], seen["lost"], seen["fetched"], seen["dark"]) == (0, 0, 0, is_dark)
    assert seen["contrast"] >= 4.5 and seen["smallest"] >= 11 and seen["bottom"] < 1000
    assert [len(row) for row in seen["grid"]] == [12] * 31 and seen["bars"] == 30 * 11
    assert "".join(seen["grid"][0]) == "✓✓✕✓○✕✓✓✕✕✕✕"
    assert "".join(seen["grid"][3]) == "✓✓✓✓○✓✓✓✓✕✕✕"
