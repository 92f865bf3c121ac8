"""Runs the clients' shared cases with the sync or the async client, and prints what each step saw."""

import asyncio
import inspect
import json
import sys
from datetime import datetime

import turnbook

setup = json.load(sys.stdin)
Client = {"sync": turnbook.Turnbook, "async": turnbook.AsyncTurnbook}[sys.argv[1]]


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def listed(items):
    return [item async for item in items] if inspect.isasyncgen(items) else list(items)


def broken(arguments, call):
    raise RuntimeError("out of order")


def circular(arguments, call):
    items = []
    items.append(items)
    return items


async def double_later(arguments, call):
    return 2 * arguments["amount"]


class Steps:
    def __init__(self, session_id):
        self.client = Client(setup["url"], setup["key"])
        self.id = session_id

    def describe(self, turn):
        self.turn = turn
        return f"{turn['status']} {turn['output'] or ''}"

    async def read(self, stream):
        updates = await listed(stream)
        events = [update.event for update in updates if update.event]
        self.turn = await done(self.client.turn(self.id, events[0]["turn_id"]))
        return " ".join(event["type"] for event in events) + " | " + "".join(update.text for update in updates)

    async def run(self, input, key=None):
        return self.describe(await done(self.client.run(self.id, agent="support", input=input, idempotency_key=key)))

    async def stream(self, input):
        return await self.read(self.client.stream(self.id, agent="support", input=input))

    async def follow(self):
        return await self.read(self.client.follow_turn(self.turn))

    async def turns(self):
        return len(await listed(self.client.turns(self.id)))

    async def cancel(self):
        return (await done(self.client.cancel(self.turn)))["status"]

    async def session(self, id):
        return (await done(self.client.session(id)))["status"]

    async def sessions(self, user):
        return len({session["id"] for session in await listed(self.client.sessions(user))})

    async def open(self):
        self.user = f"auth0|{self.id}/a b"
        await done(self.client.open_session(id=self.id, agent="support", user=self.user, metadata={"old": "a"}))
        return "open"

    async def update(self, **patch):
        session = await done(self.client.update_session(self.id, **patch))
        return f"{session['title']} {','.join(sorted(session['metadata']))}"

    async def find(self, metadata):
        since = datetime.fromisoformat("2020-01-01T00:00:00+01:00")
        return len(await listed(self.client.find_sessions(user=self.user, since=since, metadata=metadata)))

    async def requests(self):
        return ",".join(str(len(sent["messages"])) for sent in await listed(self.client.model_requests(self.turn)))

    async def erase(self):
        while not (await done(self.client.erase_user(self.user)))["purged"]:
            await asyncio.sleep(0.1)
        return await self.find({})

    async def token(self):
        token = await done(self.client.create_token(self.id))
        self.client = Client(setup["url"], lambda: token["token"])
        return await self.session(self.id)

    async def approvals(self):
        (self.call,) = [call for call in await listed(self.client.approvals()) if call["session_id"] == self.id]
        return self.call["name"]

    async def answer(self, **answer):
        return (await done(self.client.answer(self.id, self.call, **answer)))["decision"]

    async def tools(self):
        double = double_later if Client is turnbook.AsyncTurnbook else lambda arguments, _: 2 * arguments["amount"]
        tools = {"double": double, "broken": broken, "circular": circular}
        return self.describe(await done(self.client.serve_tools(self.turn, tools)))

    async def batch(self, items, padding, empty=None):
        given = ({"key": f"k{i}", "input": "" if i == empty else " " * padding + "Say a\u2028b"} for i in range(items))
        batch = await done(self.client.send_batch("support", given))
        *_, last = await listed(self.client.follow_batch(batch["id"]))
        results = await listed(self.client.batch_results(batch["id"]))
        return f"{last['status']} {last['counts']['completed']} | {len(results)} {results[0]['output']}"

    async def notification(self, body=None):
        request = setup["notification"]
        told = turnbook.verify_notification(setup["secret"], request["headers"], (body or request["body"]).encode())
        return f"{told['type']} {told['session_id']}"

    async def toolRequest(self, headers=None):
        request = setup["toolRequest"]
        headers = request["headers"] | (headers or {})
        body = request["body"].encode()
        caller = turnbook.verify_tool_request(setup["secret"], request["method"], request["url"], headers, body)
        return f"{caller.session_id} {caller.user} {len(caller.approved_by)}"


async def run_case(index, case):
    steps = Steps(f"{setup['prefix']}-{index}")
    seen = []
    for step in case["steps"]:
        arguments = {name: value for name, value in step.items() if name not in ("do", "want")}
        try:
            seen.append(str(await getattr(steps, step["do"])(**arguments)))
        except turnbook.TurnbookError as error:
            seen.append(f"error {error.status} {error.code}: {error}")
        except (ValueError, turnbook.VerificationError) as error:
            seen.append(f"error: {error}")
    return seen


async def main():
    print(json.dumps([await run_case(index, case) for index, case in enumerate(setup["cases"])]))


asyncio.run(main())
