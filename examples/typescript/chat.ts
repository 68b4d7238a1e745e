// One exchange of a chat with tools, on the Vercel AI SDK and Turnfold's HTTP API. See docs/http.md.
//   npm install && npm run types && npm run chat -- chat-42 "Where is order A-4417?"
import { randomUUID } from "node:crypto";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, tool, type ModelMessage } from "ai";
import createClient from "openapi-fetch";
import { z } from "zod";
import type { components, paths } from "./turnfold.js";

const [id, text] = process.argv.slice(2);
const {
  TURNFOLD_URL = "http://127.0.0.1:8400",
  TURNFOLD_KEY,
  OPENAI_API_KEY,
  OPENAI_BASE_URL = "https://api.openai.com/v1",
  CHAT_MODEL = "gpt-6-luna",
} = process.env;
if (!id || !text || !TURNFOLD_KEY) {
  console.error("Usage: TURNFOLD_KEY=... npm run chat -- CONVERSATION TEXT");
  process.exit(2);
}

const turnfold = createClient<paths>({
  baseUrl: TURNFOLD_URL,
  headers: { Authorization: `Bearer ${TURNFOLD_KEY}` },
});
const provider = createOpenAICompatible({ name: "model", baseURL: OPENAI_BASE_URL, apiKey: OPENAI_API_KEY });

function unwrap<T>({ data, error }: { data?: T; error?: components["schemas"]["Error"] }): T {
  if (data === undefined) throw new Error(`${error?.error?.type}: ${error?.error?.message}`);
  return data;
}

// With the same key, a request that is sent again stores nothing twice.
async function append(messages: ModelMessage[], key: string) {
  const params = { path: { id }, header: { "Idempotency-Key": key } };
  return unwrap(await turnfold.POST("/v1/conversations/{id}/turns", { params, body: { messages } }));
}

async function context(query: string) {
  const request = { params: { path: { id } }, body: { max_tokens: 4000, query } };
  const { messages } = unwrap(await turnfold.POST("/v1/conversations/{id}/context", request));
  // Turnfold takes several formats, and answers in the one that the conversation was written in.
  return messages as ModelMessage[];
}

const lookup = tool({
  description: "Looks up an order.",
  inputSchema: z.object({ order: z.string() }),
  execute: async ({ order }) => ({ order, status: "shipped" }),
});

try {
  const exchange = randomUUID();
  await append([{ role: "user", content: text }], `${exchange}:question`);
  const result = await generateText({
    model: provider(CHAT_MODEL),
    system: "You are the support assistant of a shop.",
    messages: await context(text),
    allowSystemInMessages: true, // until a tool is called, the summary is a system message
    tools: { lookup },
    stopWhen: stepCountIs(5),
  });
  await append(result.response.messages, `${exchange}:reply`);
  console.log(result.text);
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
}
