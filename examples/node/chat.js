// One exchange of a chat, with nothing but a Postgres driver. See docs/sql.md.
//   node chat.js chat-42 "My name is Ada."
import pg from "pg";

const [chat, text] = process.argv.slice(2);
const {
  TURNFOLD_DATABASE_URL,
  OPENAI_API_KEY,
  OPENAI_BASE_URL = "https://api.openai.com/v1",
  CHAT_MODEL = "gpt-6-luna",
} = process.env;
if (!chat || !text || !TURNFOLD_DATABASE_URL) {
  console.error("Usage: TURNFOLD_DATABASE_URL=... node chat.js CONVERSATION TEXT");
  process.exit(2);
}
const db = new pg.Pool({ connectionString: TURNFOLD_DATABASE_URL });

// Stringify the messages yourself: pg would send a JavaScript array as a Postgres array.
const append = (messages) => db.query("SELECT turnfold.append($1, $2)", [chat, JSON.stringify(messages)]);
const context = async () => (await db.query("SELECT turnfold.context($1)", [chat])).rows[0].context;

try {
  await append({ role: "user", content: text });
  const { messages } = await context();
  const response = await fetch(`${OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Bearer ${OPENAI_API_KEY}` },
    body: JSON.stringify({ model: CHAT_MODEL, messages }),
  });
  if (!response.ok) throw new Error(`The model answered ${response.status}.`);
  const { content } = (await response.json()).choices[0].message;
  await append({ role: "assistant", content });
  console.log(content);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await db.end();
}
