"""Drives the batch APIs of the official `openai` and `anthropic` packages through a gateway.

tests/gateway/sdk.rs has started it. The packages find it by their usual variables, as an unchanged app would.
"""

import json
import time
import unittest
from collections.abc import Callable
from typing import TypeVar

import anthropic
import openai
from anthropic.types.messages import MessageBatch
from openai.types import Batch

ANSWER = " word" * 20
HELLO = [{"role": "user", "content": "Say hello."}]
# The plan `tiny` can't pay for this many lines, so its batch stays open until it is cancelled.
TOO_MANY = 10

T = TypeVar("T")


def poll(fetch: Callable[[], T], has_ended: Callable[[T], bool]) -> T:
    deadline = time.monotonic() + 30
    while not has_ended(batch := fetch()):
        assert time.monotonic() < deadline, batch
        time.sleep(0.05)
    return batch


def names(count: int) -> list[str]:
    return [f"line-{index}" for index in range(count)]


class OpenAi(unittest.TestCase):
    model = "standard"

    def setUp(self) -> None:
        self.client = openai.OpenAI(default_headers={"x-spendgate-user": self.id()}, timeout=30)
        self.addCleanup(self.client.close)

    def content(self, count: int) -> bytes:
        body = {"model": self.model, "max_completion_tokens": 20, "messages": HELLO}
        request = {"method": "POST", "url": "/v1/chat/completions", "body": body}
        return "".join(json.dumps({"custom_id": name, **request}) + "\n" for name in names(count)).encode()

    def upload(self, content: bytes) -> str:
        return self.client.files.create(file=("lines.jsonl", content), purpose="batch").id

    def create(self, content: bytes, **fields: object) -> Batch:
        return self.client.batches.create(
            input_file_id=self.upload(content), endpoint="/v1/chat/completions", completion_window="24h", **fields
        )

    def ended(self, batch: Batch) -> Batch:
        running = ("validating", "in_progress", "finalizing", "cancelling")
        return poll(lambda: self.client.batches.retrieve(batch.id), lambda it: it.status not in running)

    def results(self, file_id: str | None) -> list[dict]:
        return [json.loads(line) for line in self.client.files.content(file_id).iter_lines()] if file_id else []

    def test_files(self) -> None:
        files, content = self.client.files, self.content(2)
        ids = [self.upload(content) for _ in range(5)]
        self.assertEqual([file.id for file in files.list(limit=2, purpose="batch")], ids[::-1])
        file = files.retrieve(ids[0])
        self.assertEqual((file.filename, file.bytes, file.purpose), ("lines.jsonl", len(content), "batch"))
        self.assertEqual(files.content(file.id).content, content)
        self.assertTrue(files.delete(file.id).deleted)
        self.assertRaises(openai.NotFoundError, files.retrieve, file.id)
        self.assertEqual([file.id for file in files.list(order="asc")], ids[1:])

    def test_results(self) -> None:
        batch = self.ended(self.create(self.content(3), metadata={"job": "nightly"}))
        self.assertEqual((batch.status, batch.metadata, batch.error_file_id), ("completed", {"job": "nightly"}, None))
        self.assertEqual(batch.request_counts.to_dict(), {"total": 3, "completed": 3, "failed": 0})
        results = self.results(batch.output_file_id)
        self.assertCountEqual([result["custom_id"] for result in results], names(3))
        for result in results:
            self.assertEqual(result["response"]["body"]["choices"][0]["message"]["content"], ANSWER)

    def test_paging(self) -> None:
        batches = [self.create(self.content(1)) for _ in range(5)]
        first_page = self.client.batches.list(limit=2)
        self.assertEqual(len(first_page.data), 2)
        self.assertEqual([batch.id for batch in first_page], [batch.id for batch in reversed(batches)])
        self.assertEqual({self.ended(batch).status for batch in batches}, {"completed"})

    def test_cancel(self) -> None:
        batch = self.create(self.content(TOO_MANY), extra_headers={"x-spendgate-plan": "tiny"})
        poll(lambda: self.client.batches.retrieve(batch.id), lambda it: it.request_counts.completed > 0)
        self.assertIn(self.client.batches.cancel(batch.id).status, ("cancelling", "cancelled"))
        batch = self.ended(batch)
        answered, unrun = self.results(batch.output_file_id), self.results(batch.error_file_id)
        self.assertEqual(batch.status, "cancelled")
        self.assertEqual({result["error"]["code"] for result in unrun}, {"batch_cancelled"})
        self.assertCountEqual([result["custom_id"] for result in answered + unrun], names(TOO_MANY))

    def test_bad_file(self) -> None:
        batch = self.ended(self.create(self.content(1) + b"not JSON\n"))
        self.assertEqual((batch.status, [error.line for error in batch.errors.data]), ("failed", [2]))


class OpenAiOnClaude(OpenAi):
    model = "claude"


class Anthropic(unittest.TestCase):
    model = "claude"

    def setUp(self) -> None:
        client = anthropic.Anthropic(default_headers={"x-spendgate-user": self.id()}, timeout=30)
        self.addCleanup(client.close)
        self.batches = client.messages.batches

    def create(self, count: int, **fields: object) -> MessageBatch:
        params = {"model": self.model, "max_tokens": 20, "messages": HELLO}
        return self.batches.create(requests=[{"custom_id": name, "params": params} for name in names(count)], **fields)

    def ended(self, batch: MessageBatch) -> MessageBatch:
        return poll(lambda: self.batches.retrieve(batch.id), lambda it: it.processing_status == "ended")

    def test_results_and_delete(self) -> None:
        batch = self.ended(self.create(3))
        self.assertEqual((batch.request_counts.succeeded, batch.request_counts.processing), (3, 0))
        answers = [(it.custom_id, it.result.message.content[0].text) for it in self.batches.results(batch.id)]
        self.assertCountEqual(answers, [(name, ANSWER) for name in names(3)])
        self.assertEqual(self.batches.delete(batch.id).id, batch.id)
        self.assertRaises(anthropic.NotFoundError, self.batches.retrieve, batch.id)

    def test_paging(self) -> None:
        batches = [self.create(1) for _ in range(5)]
        ids, first_page = [batch.id for batch in reversed(batches)], self.batches.list(limit=2)
        self.assertEqual(len(first_page.data), 2)
        self.assertEqual([batch.id for batch in first_page], ids)
        self.assertCountEqual([batch.id for batch in self.batches.list(limit=2, before_id=ids[-1])], ids[:-1])
        self.assertEqual({self.ended(batch).request_counts.succeeded for batch in batches}, {1})

    def test_cancel(self) -> None:
        batch = self.create(TOO_MANY, extra_headers={"x-spendgate-plan": "tiny"})
        poll(lambda: self.batches.retrieve(batch.id), lambda it: it.request_counts.succeeded > 0)
        self.assertRaises(anthropic.BadRequestError, self.batches.delete, batch.id)
        self.assertIsNotNone(self.batches.cancel(batch.id).cancel_initiated_at)
        results = list(self.batches.results(self.ended(batch).id))
        self.assertEqual({it.result.type for it in results}, {"succeeded", "canceled"})
        self.assertCountEqual([it.custom_id for it in results], names(TOO_MANY))


class AnthropicOnChat(Anthropic):
    model = "standard"


if __name__ == "__main__":
    unittest.main()
