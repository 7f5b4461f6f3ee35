"""A Prometheus that is dead, slow, something else, locked or huge. Each is a stand-in on loopback."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from green_api.errors import SetupError
from green_sim.sandbox.processes import LOOPBACK, free_port
from kubectl_green import prometheus

ONE = {"status": "success", "data": {"result": [{"metric": {}, "value": [1, "1"]}]}}


@contextlib.asynccontextmanager
async def serving(handle):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=0.01)).setup()
    await web.TCPSite(runner, LOOPBACK, port := free_port()).start()
    try:
        yield f"{LOOPBACK}:{port}"
    finally:
        await runner.cleanup()


async def ask(url, token_file=None):
    async with prometheus.Prometheus(url, token_file) as client:
        return await client.query("up", 1)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        (
            "http://me:hunter2@127.0.0.1:{port}",
            "cannot reach Prometheus at http://127.0.0.1:.*: connection refused",
        ),
        ("127.0.0.1:{port}", "must start with http://"),
        ("http://127.0.0.1:nine", "not a valid URL"),
        ("http://", "not a valid URL"),
    ],
)
async def test_a_url_that_leads_nowhere(url, complaint):
    with pytest.raises(SetupError, match=complaint) as raised:
        await ask(url.format(port=free_port()))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "text", "complaint"),
    [
        (200, "<html>Grafana</html>", "is not Prometheus's; give its base URL"),
        (200, '{"status": "success", "data": {"result": [', "is not Prometheus's"),
        (200, "x" * 2**21, "is over 1 MiB"),
        (302, "", "HTTP 302, which is not followed"),
        (401, "", "it needs credentials"),
        (404, "404 page not found", "HTTP 404; give its base URL"),
        (422, '{"error": "would load too many samples"}', "HTTP 422: would load too many samples"),
        (503, "Service Unavailable", "check that it is ready"),
    ],
    ids=lambda each: str(each)[:20],
)
async def test_an_answer_that_is_no_data(monkeypatch, status, text, complaint):
    async def handle(_):
        return web.Response(status=status, text=text, headers={"Location": "/login"})

    monkeypatch.setattr(prometheus, "MAX_REPLY_BYTES", 2**20)
    async with serving(handle) as address:
        with pytest.raises(SetupError, match=complaint):
            await ask(f"http://{address}")


async def test_no_answer(monkeypatch):
    async def handle(_):
        await asyncio.Event().wait()

    monkeypatch.setattr(prometheus, "QUERY_SECONDS", 0.05)
    async with serving(handle) as address:
        with pytest.raises(SetupError, match=r"did not answer within 0\.05 s"):
            await ask(f"http://{address}")


async def test_credentials_are_sent_and_never_shown(tmp_path):
    async def handle(request):
        given = request.headers["Authorization"]
        if request.path == "/prefix/api/v1/query" and given in ("Bearer hunter2", "Basic bWU6aHVudGVyMg=="):
            return web.json_response(ONE)
        return web.json_response({"error": f"no tenant has {given}"}, status=400)

    (token := tmp_path / "token").write_text("\ufeffhunter2\r\n")
    async with serving(handle) as address:
        assert await ask(f"http://{address}/prefix/", token)
        assert await ask(f"http://me:hunter2@{address}/prefix")
        with pytest.raises(SetupError, match=r"no tenant has Bearer \*\*\*$"):
            await ask(f"http://{address}", token)
        with pytest.raises(SetupError, match=r"cannot read .*absent: No such file"):
            await ask(f"http://{address}", tmp_path / "absent")


def test_a_sample_that_is_no_amount_is_left_out():
    values = [(1, "NaN"), (2, "+Inf"), (3, "-1"), (4, "0.5")]
    assert prometheus.Series(values=values).samples() == {4: 0.5}
