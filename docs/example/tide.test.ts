import OpenAI from "openai";
import { expect, test } from "vitest";

const client = new OpenAI();

test.for(["Dover", "Hull"])("the tide at %s", async (port) => {
  const reply = await client.responses.create({ model: "gpt-5.5", input: `Describe the tide at ${port}.` });
  expect(reply.output_text).toContain(port);
});
