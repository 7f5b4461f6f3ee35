"""Which calls a fault picks, and what it does to them."""

import asyncio
import json

from aiohttp import web

from green_api.kube import kinds


def anything(_):
    return True


def binding(call):
    return call.path.endswith("/binding")


def renewal(call):
    return call.method == "PUT" and "/leases/" in call.path


def watch(call):
    return "watch" in call.query


def living_pods(call):
    """The list or the watch from which the scheduler learns what runs and what waits."""
    return call.path == kinds.PODS.path() and "!=Succeeded" in call.query.get("fieldSelector", "")


def pod_watch(call):
    return living_pods(call) and watch(call)


def pod_list(call):
    return living_pods(call) and not watch(call)


def node_list(call):
    return call.path == kinds.NODES.path() and not watch(call)


def zones(call):
    return call.path == kinds.GRID_ZONES.path()


def zone_watch(call):
    return zones(call) and watch(call)


def _status(code):
    return {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "injected"}


def refuse(code, retry_after=None):
    async def strike(_):
        headers = {"Retry-After": str(retry_after)} if retry_after else {}
        return web.json_response(_status(code), status=code, headers=headers)

    return strike


def error_line(code):
    return json.dumps({"type": "ERROR", "object": _status(code)}).encode() + b"\n"


def error_event(code):
    async def strike(_):
        return web.Response(body=error_line(code), content_type="application/json")

    return strike


async def hang_up(call):
    return call.hang_up()


async def never_answer(_):
    await asyncio.Future()


async def fall_silent(call):
    call.muted = True
    return await call.forward()


async def lose_the_answer(call):
    await call.deliver()
    return call.hang_up()


def hold_until(gate):
    async def strike(call):
        await gate.wait()
        return await call.forward()

    return strike


async def in_pages_of_two(call):
    call.query["limit"] = "2"
    return await call.forward()
