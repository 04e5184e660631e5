// A tool loop with the Vercel AI SDK, which refers to stored items by id.
const { createOpenAI } = require("@ai-sdk/openai");
const { stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const tide = tool({
  inputSchema: z.object({ harbour: z.string() }),
  execute: async ({ harbour }) => `High tide in ${harbour}.`,
});
const run = streamText({
  model: createOpenAI().responses("gpt-5.5"),
  prompt: "When can we sail?",
  tools: { tide },
  stopWhen: stepCountIs(10),
  maxRetries: 0,
});
run.text.then(console.log);
