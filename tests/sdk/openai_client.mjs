// Drives the official `openai` package for Node through a gateway that tests/gateway/sdk.rs has started.
// The package finds the gateway by OPENAI_BASE_URL and OPENAI_API_KEY, as an unchanged app would.

import assert from "node:assert/strict";
import { Blob } from "node:buffer";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import OpenAI, { toFile } from "openai";

const ANSWER = " word".repeat(20);
const messages = [{ role: "user", content: "Say hello." }];

function client(user = "ada", plan = "free") {
  return new OpenAI({ defaultHeaders: { "x-spendgate-user": user, "x-spendgate-plan": plan }, timeout: 30_000 });
}

// The second is served by an Anthropic provider.
for (const model of ["standard", "claude"]) {
  test(`chat with ${model}`, async () => {
    const { data, response } = await client().chat.completions.create({ model, messages }).withResponse();
    assert.equal(data.choices[0].message.content, ANSWER);
    assert.equal(response.headers.get("x-spendgate-cost-usd"), "0.002");
  });

  test(`a streamed tool loop with ${model}`, async () => {
    const parameters = { type: "object", properties: { city: { type: "string" } } };
    const weather = { name: "weather", parameters, parse: JSON.parse, function: (input) => Object.keys(input) };
    const tools = [{ type: "function", function: weather }];
    const runner = client().chat.completions.runTools({ model, messages, tools, stream: true });
    assert.equal(await runner.finalContent(), ANSWER);
    assert.equal(await runner.finalFunctionToolCallResult(), '["city"]');
  });

  test(`a broken stream from ${model} raises`, async () => {
    const stream = client().chat.completions.stream({ model, messages, user: "broken" });
    await assert.rejects(stream.finalContent(), { code: "provider_error" });
  });
}

test("a streamed response", async () => {
  const response = await client().responses.stream({ model: "standard", input: "Say hello." }).finalResponse();
  assert.equal(response.output[0].content[0].text, ANSWER);
});

test("a spent budget", async () => {
  const ask = () => client("spender", "tiny").chat.completions.create({ model: "standard", messages });
  await ask();
  await assert.rejects(ask, { status: 402, code: "budget_exceeded" });
});

test("an upload and a batch", { timeout: 30_000 }, async () => {
  const { files, batches } = client();
  const endpoint = "/v1/chat/completions";
  const line = JSON.stringify({ custom_id: "a", method: "POST", url: endpoint, body: { model: "standard", messages } });
  const file = await files.create({ file: await toFile(new Blob([line]), "lines.jsonl"), purpose: "batch" });
  let batch = await batches.create({ input_file_id: file.id, endpoint, completion_window: "24h" });
  while (["validating", "in_progress"].includes(batch.status)) {
    await setTimeout(50);
    batch = await batches.retrieve(batch.id);
  }
  const result = await (await files.content(batch.output_file_id)).json();
  assert.deepEqual([result.custom_id, result.response.body.choices[0].message.content], ["a", ANSWER]);
});
