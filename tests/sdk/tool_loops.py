"""Runs a tool loop from each format's official package, plain and streamed, on a provider of each format.

Each loop sends the model's turn back as the package gave it. tests/gateway/sdk.rs starts the gateway.
"""

import unittest
from collections.abc import Callable

import anthropic
import openai
from google import genai
from pydantic import BaseModel

MODELS = ["on-chat", "on-responses", "on-generate_content", "claude"]
QUESTION = [{"role": "user", "content": "What is the weather?"}]
RESULT = "Sunny."

# The names of the arguments that the tool was given, the final answer, and the tokens of output in that answer.
Outcome = tuple[list[str], str, int]


class City(BaseModel):
    name: str


def chat_loop(model: str, stream: bool) -> Outcome:
    completions = openai.OpenAI(timeout=30).chat.completions

    def ask(messages: list) -> openai.types.chat.ChatCompletion:
        call = {"model": model, "messages": messages, "tools": [openai.pydantic_function_tool(City)]}
        if not stream:
            return completions.parse(**call)
        with completions.stream(**call, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    turn = ask(QUESTION).choices[0].message
    [call] = turn.tool_calls
    answer = ask([*QUESTION, turn, {"role": "tool", "tool_call_id": call.id, "content": RESULT}])
    arguments = call.function.parsed_arguments.model_dump()
    return list(arguments), answer.choices[0].message.content, answer.usage.completion_tokens


def responses_loop(model: str, stream: bool) -> Outcome:
    responses = openai.OpenAI(timeout=30).responses

    def ask(items: list) -> openai.types.responses.Response:
        call = {"model": model, "input": items, "tools": [openai.pydantic_function_tool(City)]}
        if not stream:
            return responses.parse(**call)
        with responses.stream(**call) as events:
            return events.get_final_response()

    turn = ask(QUESTION).output
    [call] = [item for item in turn if item.type == "function_call"]
    answer = ask([*QUESTION, *turn, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}])
    return list(call.parsed_arguments.model_dump()), answer.output_text, answer.usage.output_tokens


def messages_loop(model: str, stream: bool) -> Outcome:
    api = anthropic.Anthropic(timeout=30).messages

    def ask(messages: list) -> anthropic.types.Message:
        tools = [{"name": "weather", "input_schema": City.model_json_schema()}]
        call = {"model": model, "max_tokens": 100, "messages": messages, "tools": tools}
        if not stream:
            return api.create(**call)
        with api.stream(**call) as events:
            return events.get_final_message()

    turn = ask(QUESTION)
    [call] = [block for block in turn.content if block.type == "tool_use"]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
    answer = ask([*QUESTION, turn.to_param(), result])
    return list(call.input), answer.content[0].text, answer.usage.output_tokens


def gemini_loop(model: str, stream: bool) -> Outcome:
    """The package runs the tool and makes the second call by itself."""
    given = []

    def weather(name: str) -> str:
        """Gives a city's weather."""
        given.append("name")
        return RESULT

    with genai.Client(http_options={"timeout": 30_000}) as client:
        chat = client.chats.create(model=model, config={"tools": [weather]})
        question = QUESTION[0]["content"]
        chunks = list(chat.send_message_stream(question)) if stream else [chat.send_message(question)]
    text = "".join(part.text or "" for chunk in chunks for part in chunk.parts or [])
    return given, text, chunks[-1].usage_metadata.candidates_token_count


class ToolLoops(unittest.TestCase):
    def check(self, loop: Callable[[str, bool], Outcome]) -> None:
        for model in MODELS:
            for stream in (False, True):
                with self.subTest(model=model, stream=stream):
                    self.assertEqual(loop(model, stream), (["name"], " word" * 20, 20))

    def test_chat(self) -> None:
        self.check(chat_loop)

    def test_responses(self) -> None:
        self.check(responses_loop)

    def test_messages(self) -> None:
        self.check(messages_loop)

    def test_gemini(self) -> None:
        self.check(gemini_loop)


if __name__ == "__main__":
    unittest.main()
