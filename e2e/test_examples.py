"""Every example, and every YAML block of the manual, is accepted by what reads it.

That is the real API server, unless the file's name is in `_READERS`. A block takes such a name from a
comment on its first line, such as `# values.yaml`. Nothing is skipped, so a block must hold whole objects.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from markdown_it import MarkdownIt

from e2e.kernel.needs import needs_kubernetes
from green_sim.sandbox.control_plane import KubectlError, executable
from tools.helm import CHART, find_helm

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted(path for path in ROOT.glob("examples/**/*") if path.is_file() and path.suffix != ".md")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]

_HERE_DOCUMENT = re.compile(r"<<\W*(\w+).*?\n(.*?)^\1$", re.DOTALL | re.MULTILINE)


class Sample(NamedTuple):
    place: str
    name: str
    text: str


def blocks_of(page, markdown):
    """Those marked as YAML, and any other that holds an object, as a shell's here-document may."""
    for token in MarkdownIt().parse(markdown):
        if token.type not in ("fence", "code_block"):
            continue
        if token.info.lower().startswith(("yaml", "yml")):
            texts = [token.content]
        else:
            texts = [text for _, text in _HERE_DOCUMENT.findall(token.content)] or [token.content]
            texts = [text for text in texts if re.search("^apiVersion:", text, re.MULTILINE)]
        for text in texts:
            yield Sample(f"{page}:{token.map[0] + 1}", text.partition("\n")[0].removeprefix("# "), text)


SAMPLES = [
    *(Sample(str(path.relative_to(ROOT)), path.name, path.read_text()) for path in EXAMPLES),
    *(block for page in PAGES for block in blocks_of(page.relative_to(ROOT), page.read_text())),
]
# These go to a cluster that has Kueue's CRDs, in `e2e/kueue/test_contract.py`.
NEED_KUEUE = [sample for sample in SAMPLES if "apiVersion: kueue.x-k8s.io/" in sample.text]


async def helm(path):
    return [await find_helm(), "template", CHART, f"--values={path}"]


async def replay(path):
    """The example's replay, with this file in place of its namesake."""
    files = {each.name: each for each in (*ROOT.glob("examples/replay/*"), path)}
    inputs = (
        f"--fleet={files['fleet.yaml']}",
        f"--grid={files['grid.csv']}",
        f"--workload={files['jobs.csv']}",
    )
    return [executable("kubectl-green"), "simulate", "--compare=default", *inputs]


async def replay_services(path):
    return [executable("kubectl-green"), "simulate", "--compare=default", f"--usage={path}"]


async def replay_across(path):
    inputs = f"--grid=sunny={ROOT}/examples/replay/grid.csv", f"--workload={ROOT}/examples/replay/jobs.csv"
    return [executable("kubectl-green"), "simulate", "--compare=default", f"--clusters={path}", *inputs]


_READERS = {
    "clusters.yaml": replay_across,
    "values.yaml": helm,
    "fleet.yaml": replay,
    "grid.csv": replay,
    "jobs.csv": replay,
    "usage.csv": replay_services,
}


async def complaint_about(sample, plane, folder):
    if reader := _READERS.get(sample.name):
        (path := folder / sample.name).write_text(sample.text)
        done = subprocess.run(await reader(path), capture_output=True, text=True)
        return f"it failed: {done.stderr or done.stdout}" if done.returncode else None
    documents = list(yaml.safe_load_all(sample.text))
    if not all(isinstance(each, dict) and "apiVersion" in each for each in documents):
        return f"write whole objects, or name it in a first comment as one of {', '.join(_READERS)}"
    # A dry run makes no namespace, so the other objects could not go in it.
    for namespace in filter(None, {each.get("metadata", {}).get("namespace") for each in documents}):
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
        await plane.kubectl("apply", "--filename=-", stdin=yaml.safe_dump(manifest))
    strictly = "--server-side", "--force-conflicts", "--validate=strict", "--warnings-as-errors"
    try:
        await plane.kubectl("apply", "--dry-run=server", *strictly, "--filename=-", stdin=sample.text)
    except KubectlError as error:
        return str(error)
    return None


def case_of(sample):
    marks = [needs_kubernetes("1.34", "device claims")] if "resource.k8s.io/v1" in sample.text else []
    return pytest.param(sample, id=sample.place, marks=marks)


@pytest.mark.parametrize("sample", [case_of(sample) for sample in SAMPLES if sample not in NEED_KUEUE])
async def test_it_is_accepted(sample, plane, tmp_path):
    assert await complaint_about(sample, plane, tmp_path) is None


_POLICY = "apiVersion: green-scheduler.io/v1alpha1\nkind: CarbonPolicy\nmetadata: {name: batch}\n"


@pytest.mark.parametrize(
    ("markdown", "named"),
    [
        (f"```yaml\n{_POLICY}spec: {{deferal: {{}}}}\n```", "deferal"),
        (f"```sh\nkubectl apply -f - <<'EOF'\n{_POLICY}spec: {{mode: Watch}}\nEOF\n```", "Watch"),
        ("- In a list:\n\n  ```yaml\n  mode: Observe\n  ```", "whole objects"),
        ("```yaml\n# values.yaml\nagnet: {enabled: false}\n```", "agnet"),
        ("```yaml\n# fleet.yaml\nkind: Node\nmetadata: {name: old}\ncount: many\n```", "count"),
    ],
    ids=["field", "here-document", "fragment", "values", "fleet"],
)
async def test_a_wrong_block_is_found_and_refused(markdown, named, plane, tmp_path):
    [block] = blocks_of("page.md", markdown)
    assert named in await complaint_about(block, plane, tmp_path)


def test_the_index_links_to_every_example():
    links = re.findall(r"\]\((?!\.\./)(.*?)\)", (ROOT / "examples/README.md").read_text())
    assert sorted(ROOT / "examples" / link for link in links) == EXAMPLES
