// Reads {ui, messages} on each line, and answers with the SDK's complaint, or null.
import { createInterface } from "node:readline";
import { convertToModelMessages, generateText, validateUIMessages } from "ai";
import { MockLanguageModelV3 } from "ai/test";

globalThis.AI_SDK_LOG_WARNINGS = false;
const model = new MockLanguageModelV3({
  supportedUrls: { "*/*": [/.*/] },
  doGenerate: async () => ({
    content: [{ type: "text", text: "Fine." }],
    finishReason: { unified: "stop", raw: "stop" },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  }),
});

for await (const line of createInterface({ input: process.stdin })) {
  let { ui, messages } = JSON.parse(line);
  try {
    if (ui) messages = await convertToModelMessages(await validateUIMessages({ messages }));
    await generateText({ model, messages, allowSystemInMessages: false });
    console.log("null");
  } catch (error) {
    console.log(JSON.stringify(String(error).slice(0, 600)));
  }
}
