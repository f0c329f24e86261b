// Uses each MCP server with the official client, and prints what happened.
// Each argument is `TRANSPORT MODE URL KEY`.

import {
  Client,
  ProtocolError,
  SSEClientTransport,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";

/** @type {<T>(work: Promise<T>, text: (result: T) => string) => Promise<string>} */
const attempt = (work, text) =>
  work.then(text, (error) => {
    if (error instanceof ProtocolError) return error.data.reason;
    throw error;
  });

/** @type {(transport: string, mode: string, url: string, key: string) => Promise<object>} */
const use = async (transport, mode, url, key) => {
  const client = new Client(
    { name: "test", version: "1" },
    { capabilities: { sampling: {}, elicitation: { form: {} } }, versionNegotiation: { mode } },
  );
  client.setRequestHandler("elicitation/create", () => ({
    action: "accept",
    content: { agreed: true },
  }));
  client.setRequestHandler("sampling/createMessage", () => ({
    role: "assistant",
    content: { type: "text", text: "" },
    model: "m",
  }));
  const Transport = transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  const headers = { Authorization: `Bearer ${key}` };
  await client.connect(new Transport(new URL(url), { requestInit: { headers } }));

  /** @type {(name: string, values?: object) => Promise<string>} */
  const call = (name, values = {}) =>
    attempt(client.callTool({ name, arguments: values }), (result) => result.content[0].text);
  const outcome = {
    version: client.getNegotiatedProtocolVersion(),
    instructions: client.getInstructions(),
    tools: (await client.listTools()).tools.map((tool) => tool.name),
    wipe: await call("wipe"),
    add: await call("add", { a: 1, b: 2 }),
    ask: await call("ask"),
    sample: await call("sample"),
    prompts: (await client.listPrompts()).prompts.map((prompt) => prompt.name),
    prompt: await attempt(
      client.getPrompt({ name: "greet", arguments: { name: "Ada" } }),
      (result) => result.messages[0].content.text,
    ),
    resource: await attempt(
      client.readResource({ uri: "invoice://7" }),
      (result) => result.contents[0].text,
    ),
  };
  await client.close();
  return outcome;
};

const outcomes = [];
for (const line of process.argv.slice(2)) outcomes.push(await use(...line.split(" ")));
console.log(JSON.stringify(outcomes));
