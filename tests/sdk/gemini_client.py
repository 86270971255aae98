"""Drives the official `google-genai` package through a gateway that tests/gateway/sdk.rs has started.

The package finds the gateway by GOOGLE_GEMINI_BASE_URL and GEMINI_API_KEY, as an unchanged app would.
"""

import unittest

from google import genai
from google.genai import errors
from pydantic import BaseModel

ANSWER = " word" * 20


class City(BaseModel):
    name: str


class Native(unittest.TestCase):
    model = "gemini"

    def models(self, user: str = "ada", plan: str = "free") -> genai.models.Models:
        headers = {"x-spendgate-user": user, "x-spendgate-plan": plan}
        return self.enterContext(genai.Client(http_options={"headers": headers, "timeout": 30_000})).models

    def test_plain(self) -> None:
        reply = self.models().generate_content(model=self.model, contents="Say hello.")
        self.assertEqual((reply.text, reply.usage_metadata.candidates_token_count), (ANSWER, 20))
        self.assertEqual(reply.sdk_http_response.headers["x-spendgate-cost-usd"], "0.002")

    def test_structured_output(self) -> None:
        config = {"response_mime_type": "application/json", "response_schema": City}
        reply = self.models().generate_content(model=self.model, contents="Name a city.", config=config)
        self.assertIsInstance(reply.parsed, City)

    def test_broken_stream_raises(self) -> None:
        with self.assertRaises(errors.ServerError):
            list(self.models().generate_content_stream(model=self.model, contents="Break off."))

    def test_spent_budget(self) -> None:
        spender = self.models(f"spender on {self.model}", plan="tiny")
        spender.generate_content(model=self.model, contents="Say hello.")
        with self.assertRaises(errors.ClientError) as raised:
            spender.generate_content(model=self.model, contents="Say hello.")
        [info] = raised.exception.details["error"]["details"]
        self.assertEqual((raised.exception.code, info["reason"]), (402, "budget_exceeded"))

    def test_counting(self) -> None:
        self.assertGreater(self.models().count_tokens(model=self.model, contents="Say hello.").total_tokens, 0)

    def test_listing(self) -> None:
        self.assertIn(f"models/{self.model}", [model.name for model in self.models().list()])


class TranslatedToMessages(Native):
    model = "claude"


if __name__ == "__main__":
    unittest.main()
