// Talks through the proxy that OPENAI_BASE_URL names, and prints what it saw.
import OpenAI from "openai";

const client = new OpenAI({ maxRetries: 0 });
const model = "scripted";
const messages = [{ role: "user", content: "Where is my parcel?" }];
const lookup = { name: "lookup", function: () => "In Oslo.", parse: JSON.parse, parameters: { type: "object" } };

const tools = [{ type: "function", function: lookup }];
const runner = client.chat.completions.runTools({ model, messages, tools, stream: true });
const answer = await runner.finalContent();

const later = [...runner.messages, { role: "user", content: "Thanks." }];
const failure = await client.chat.completions.create({ model, messages: later }).catch((error) => error);
const { response } = await client.chat.completions.create({ model, messages: later }).withResponse();

const conversation = response.headers.get("x-turnfold-conversation");
console.log(JSON.stringify({ answer, conversation, isRateLimit: failure instanceof OpenAI.RateLimitError }));
