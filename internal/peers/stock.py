"""The stock clients' conversation, with OpenAI's Python package: in a conversation, streamed, and in the background."""

import sys
import time

import openai

client = openai.OpenAI(max_retries=8)
conversation = client.conversations.create()
tools = [{"type": "function", "name": "locate", "parameters": {"type": "object"}, "strict": False}]


def respond(given):
    response = client.responses.create(
        model="support", conversation=conversation.id, input=given, tools=tools, background=True
    )
    text = ""
    last = {}
    while True:
        try:
            for event in client.responses.retrieve(response.id, stream=True, **last):
                last = {"starting_after": event.sequence_number}
                if event.type == "response.output_text.delta":
                    text += event.delta
                if event.type == "response.completed":
                    assert text == event.response.output_text, text
                    return event.response
        except openai.APIStatusError:
            raise
        except Exception:  # noqa: BLE001 - a broken stream raises the HTTP library's own error.
            time.sleep(0.2)


for message in [f"Refund {sys.argv[1]}", "Locate me", "Bye"]:
    response = respond(message)
    last = response.output[-1]
    if last.type == "mcp_approval_request":
        print(last.name, last.arguments)
        response = respond([{"type": "mcp_approval_response", "approval_request_id": last.id, "approve": True}])
    elif last.type == "function_call":
        response = respond([{"type": "function_call_output", "call_id": last.call_id, "output": "Oslo"}])
    print(response.output_text)
