// Gives each test its own recording. Start vitest with: responses-relay run --suite flows -- npx vitest run
import { beforeEach } from "vitest";

const { RELAY_SUITE_URL, RELAY_SUITE_SECRET, OPENAI_BASE_URL = "" } = process.env;
if (!RELAY_SUITE_URL) throw new Error("Run: responses-relay run --suite flows -- npx vitest run");
const send = globalThis.fetch;
const known = new Set([OPENAI_BASE_URL]);

async function relay(route: string, body?: object): Promise<any> {
  const headers = { authorization: `Bearer ${RELAY_SUITE_SECRET}` };
  const reply = await send(RELAY_SUITE_URL + route, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  const answer: any = await reply.json();
  if (!reply.ok) throw new Error(`relay: ${answer.error.message}`);
  return answer;
}

// The relay keeps a variable's secret out of recordings only once it has been shown that variable.
let shown = "";
async function showVariables(): Promise<void> {
  const variables = { ...process.env };
  if (JSON.stringify(variables) === shown) return;
  await relay("/secrets", { variables });
  shown = JSON.stringify(variables);
}

// A client that was made on import, or in an earlier test, is moved to the running test's base URL.
globalThis.fetch = async (input, options) => {
  const url = input instanceof Request ? input.url : String(input);
  const base = [...known].find((one) => url.startsWith(`${one}/`));
  const moved = base && process.env.OPENAI_BASE_URL + url.slice(base.length);
  await showVariables();
  return send(moved ? (input instanceof Request ? new Request(moved, input) : moved) : input, options);
};

beforeEach(async (context) => {
  const { task } = context;
  await showVariables();
  const nameOf = (one: any): string => (one.suite ? `${nameOf(one.suite)}.` : "") + one.name;
  const test = await relay("/tests", { folder: task.file.name.replace(/\.\w+$/, ""), name: nameOf(task) });
  Object.assign(context, { relay: { ...test, call: (route: string, body?: object) => relay(`/tests/${test.id}${route}`, body) } });
  if (!task.concurrent) known.add((process.env.OPENAI_BASE_URL = test.base_url));
  context.onTestFinished(async () => {
    process.env.OPENAI_BASE_URL = OPENAI_BASE_URL;
    const { misses, stops } = await relay(`/tests/${test.id}/end`, { passed: task.result?.state === "pass" });
    if (stops.length) throw new Error(stops.join("\n"));
    if (misses.length) throw new Error(`${misses.join("\n")}\nTo record ${test.recording}, add --mode rewrite.`);
  });
});
