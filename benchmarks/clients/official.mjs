// A job on the official TypeScript SDK, as its README uses it. The tally is that of tally.py.

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { crc32 } from "node:zlib";

const job = JSON.parse(process.argv[2]);
const SDK = "@agentclientprotocol/sdk";
const isV2 = job.version === 2;
const acp = await import(isV2 ? `${SDK}/experimental/v2` : SDK);
const { agent: toAgent, client: toClient } = acp.methods;

class Tally {
  count = 0;
  checksum = 0;
  texts = [];
  onIdle = null;

  see(update) {
    switch (update.sessionUpdate) {
      case "agent_message_chunk":
      case "agent_thought_chunk":
      case "user_message_chunk":
        this.texts.push(update.content.text);
        break;
      case "tool_call":
      case "tool_call_update":
        this.texts.push(update.content?.[0]?.newText ?? update.toolCallId);
        break;
      case "plan":
        this.texts.push(update.entries.at(-1).content);
        break;
      case "state_update":
        if (update.state === "idle") this.onIdle();
        break;
      default:
        this.texts.push(update.sessionUpdate);
    }
    if (this.texts.length >= 1024) this.fold();
  }

  fold() {
    this.count += this.texts.length;
    this.checksum = crc32(this.texts.join(""), this.checksum);
    this.texts = [];
  }
}

async function reach(agent) {
  if (Array.isArray(agent)) {
    const child = spawn(agent[0], agent.slice(1), { stdio: ["pipe", "pipe", "inherit"] });
    return acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  }
  if (agent.startsWith("ws")) {
    const { WebSocket } = await import("ws");
    const { createWebSocketStream } = await import(`${SDK}/experimental/ws-client`);
    return createWebSocketStream(agent, { WebSocket });
  }
  const { createHttpStream } = await import(`${SDK}/experimental/http-client`);
  return createHttpStream(agent);
}

function allowOnce({ params }) {
  const { optionId } = params.options.find((option) => option.kind === "allow_once");
  return { outcome: { outcome: "selected", optionId } };
}

const tallies = new Map();

await acp
  .client({ name: "benchmark" })
  .onNotification(toClient.session.update, ({ params }) => {
    tallies.get(params.sessionId).see(params.update);
  })
  .onRequest(
    toClient.session.requestPermission,
    job.handler === "async" ? async (request) => allowOnce(request) : allowOnce,
  )
  .connectWith(await reach(job.agent), async (context) => {
    async function converse(sessionId) {
      for (let turn = 0; turn < job.turns; turn++) {
        const prompt = [{ type: "text", text: "Go on" }];
        const idle = isV2 && new Promise((resolve) => (tallies.get(sessionId).onIdle = resolve));
        await context.request(toAgent.session.prompt, { sessionId, prompt });
        if (isV2) await idle;
      }
    }

    const hello = isV2 ? { info: { name: "benchmark", version: "1" } } : {};
    await context.request(toAgent.initialize, { protocolVersion: acp.PROTOCOL_VERSION, ...hello });
    for (let index = 0; index < job.sessions; index++) {
      const session = await context.request(toAgent.session.new, { cwd: job.cwd, mcpServers: [] });
      tallies.set(session.sessionId, new Tally());
    }
    const began = performance.now();
    const beganCpu = process.cpuUsage();
    await Promise.all([...tallies.keys()].map(converse));
    const seconds = (performance.now() - began) / 1e3;
    const { user, system } = process.cpuUsage(beganCpu);
    let count = 0;
    let checksum = 0;
    for (const tally of tallies.values()) {
      tally.fold();
      count += tally.count;
      checksum += tally.checksum;
    }
    console.log(seconds, (user + system) / 1e6, count, checksum);
    readFileSync(0);
  });
process.exit(0);
