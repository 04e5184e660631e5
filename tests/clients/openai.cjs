// A tool loop with openai for Node, whose stream helper adds parsed_arguments to each call.
const { OpenAI } = require("openai");

const parameters = { type: "object", properties: { harbour: { type: "string" } } };
const tools = [{ type: "function", name: "tide", parameters, strict: true }];

async function main() {
  const client = new OpenAI({ maxRetries: 0 });
  const input = [{ role: "user", content: "When can we sail?" }];
  for (let turn = 0; turn < 10; turn++) {
    const response = await client.responses.stream({ model: "gpt-5.5", input, tools }).finalResponse();
    const call = response.output.find((item) => item.type === "function_call");
    if (!call) return console.log(response.output.at(-1).content[0].text);
    const output = `High tide in ${call.parsed_arguments.harbour}.`;
    input.push(...response.output, { type: "function_call_output", call_id: call.call_id, output });
  }
}
main();
