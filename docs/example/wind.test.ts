import OpenAI from "openai";
import { expect, test } from "vitest";

test("the wind survives a rate limit", async ({ relay }: any) => {
  await relay.call("/faults", { faults: ["1:429"] });
  const reply = await new OpenAI().responses.create({ model: "gpt-5.5", input: "Describe the wind at Dover." });
  expect(reply.output_text).toContain("Dover");
  const { exchanges } = await relay.call("/exchanges");
  expect(exchanges.map((exchange: any) => exchange.status)).toEqual([429, 200]);
});
