// Asks once for each word on the command line with openai for Node, and prints how each ended.
const { OpenAI } = require("openai");

async function ask(client, input) {
  try {
    const stream = await client.responses.create({ model: "m", input, stream: true });
    let last;
    for await (const event of stream) last = event;
    return `${last.type} ${last.response?.error?.code}`;
  } catch (error) {
    return `${error.constructor.name} ${error.status} ${error.cause?.code}`;
  }
}

async function main() {
  const client = new OpenAI({ maxRetries: 0, timeout: 3000 });
  for (const input of process.argv.slice(2)) console.log(await ask(client, input));
}
main();
