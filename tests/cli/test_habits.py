"""What the plugin's commands share with kubectl, and what a terminal may be sent."""

import os
import subprocess

import pytest
import typer

from green_api.errors import SetupError
from green_api.readings import Cpu, PodReading, Reading
from green_sim.sandbox.control_plane import executable
from green_sim.sandbox.processes import free_port
from kubectl_green import formatting
from kubectl_green.completion import complete
from kubectl_green.heat import cores_of, heat_map
from kubectl_green.main import app
from kubectl_green.options import Format, command_first, parse_name
from kubectl_green.terminal import Page, show
from kubectl_green.top import rates_between

HOSTILE = "a\x1b[2J\x9b1m\u202e\r\n[red]b"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-n top explain status", "explain -n top status"),
        ("-A --context=x -ojson top pods", "top -A --context=x -ojson pods"),
        ("top pods -l=a=b", "top pods -l a=b"),
        ("--dry-run release web", "release --dry-run web"),
        ("--help", "--help"),
    ],
)
def test_flags_may_stand_anywhere(typed, meant):
    assert command_first(typed.split()) == meant.split()


@pytest.mark.parametrize("typed", ["web.1", "pod/web.1", "po web.1", "podcarbon.green-scheduler.io/web.1"])
def test_a_pod_is_named_as_kubectl_names_it(typed):
    assert parse_name(typed.split(), "pods") == "web.1"


@pytest.mark.parametrize("typed", ["job/web", "pod/", "pod a b"])
def test_what_names_no_one_pod_is_refused(typed):
    with pytest.raises(SetupError):
        parse_name(typed.split(), "pods")


def test_a_name_pasted_from_status_is_told_of_the_flag():
    with pytest.raises(SetupError, match="give a namespace with -n"):
        parse_name(["default/web"], "pods")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("fo", "forecast :4"),
        ("-n x top ", "nodes pods :4"),
        ("top pods --sort-by t", "temperature :4"),
        ("status --output=y", "yaml :4"),
        ("doctor --all", "--all-namespaces :4"),
        ("status --scheduler-name ", ":4"),
        ("completion z", "zsh :4"),
        ("simulate --workload ", ":0"),
        ("explain --kubeconfig /absent ", ":4"),
    ],
)
def test_completion(typed, offered):
    lines = complete(typer.main.get_command(app), typed.split(" "))

    assert [line.partition("\t")[0] for line in lines] == offered.split()


@pytest.mark.parametrize("output", Format)
def test_users_text_stays_text(output, capsys):
    def draw(page, answer):
        page.field("Why", answer)
        page.table(("A", "B"), [(answer, answer)])
        page.note(answer)

    show(HOSTILE, output, draw)

    printed = "".join(capsys.readouterr())
    assert "[red]b" in printed
    assert printed.replace("\n", "").isprintable()


def test_a_heat_map_has_a_bar_for_each_core_and_wraps_under_itself():
    def thread(core, cpu):
        celsius = {0: 30, 1: 66, 2: 100}.get(core)
        return Cpu(cpu, siblings=(core, core + 24), temperature_celsius=celsius, critical_celsius=100)

    page = Page(width=24)
    page.table(("N", "HEAT"), [("n1", heat_map(cores_of(thread(cpu % 24, cpu) for cpu in range(48))))])

    assert [line.plain for line in page.lines] == ["N    HEAT", "n1   ▁▅█····· ········", "     ········"]


def test_rates_are_unknown_across_a_restart_of_the_agent():
    def reading(epoch, seconds, cpu_seconds):
        return {"n": Reading("n", "", epoch, seconds, pods=(PodReading("p", cpu_seconds),))}

    assert rates_between(reading("a", 10, 5), reading("a", 12, 8)) == {"p": (1.5, None)}
    assert rates_between(reading("a", 10, 5), reading("b", 12, 8)) == {}


def test_figures():
    assert list(map(formatting.span, (0, 59, 3600, 3725, 90000))) == ["0s", "59s", "1h", "1h2m", "1d1h"]
    assert [formatting.grams(each, "+") for each in (None, 0, -1500)] == ["-", "0 g", "-1.50 kg"]
    assert formatting.energy(7.2e6) == "2.00 kWh"


def test_an_unreachable_cluster_is_one_line(tmp_path):
    (tmp_path / "config").write_text(
        f"clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:{free_port()}'}}}}]\n"
        "users: [{name: u, user: {token: t}}]\n"
        "contexts: [{name: x, context: {cluster: c, user: u}}]\n"
    )
    words = ["--context", "x", "status", f"--kubeconfig={tmp_path / 'config'}"]

    failed = subprocess.run([executable("kubectl-green"), *words], capture_output=True, text=True)

    assert (failed.returncode, failed.stdout) == (1, "")
    (line,) = failed.stderr.splitlines()
    assert line.startswith("kubectl green: cannot reach the cluster: no answer from https://127.0.0.1")


@pytest.mark.parametrize("output", ["table", "json"])
def test_a_closed_pipe_is_quiet(output):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed:
        command = [executable("kubectl-green"), "version", "--client", "-o", output]
        ran = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE)

    assert (ran.returncode, ran.stderr) == (1, b"")
