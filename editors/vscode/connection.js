// JSON-RPC with a child process, framed as the Language Server Protocol has it.
"use strict";

const { spawn } = require("child_process");

class Connection {
  /** `handlers` holds a function for each method that the server may call. `onEnd` gets the reason. */
  constructor([program, ...args], cwd, { handlers, onLog, onEnd }) {
    this.handlers = handlers;
    this.pending = new Map();
    this.lastId = 0;
    this.buffer = Buffer.alloc(0);
    this.hasEnded = false;
    const end = (reason) => {
      if (this.hasEnded) return;
      this.hasEnded = true;
      for (const { reject } of this.pending.values()) reject(new Error(reason));
      onEnd(reason);
    };
    this.process = spawn(program, args, { cwd });
    this.process.stdout.on("data", (chunk) => this.receive(chunk));
    this.process.stderr.setEncoding("utf8").on("data", onLog);
    this.process.stdin.on("error", () => {}); // A broken pipe is followed by "close".
    this.process.on("error", (error) => end(error.message));
    this.process.on("close", (code, signal) => end(`${program} ended with ${signal ?? `code ${code}`}`));
  }

  notify(method, params) {
    this.send({ method, params });
  }

  request(method, params) {
    return new Promise((resolve, reject) => {
      if (this.hasEnded) return reject(new Error("the server has ended"));
      this.pending.set(++this.lastId, { resolve, reject });
      this.send({ id: this.lastId, method, params });
    });
  }

  /** The server ends when its input does. */
  close() {
    this.process.stdin.end();
  }

  send(message) {
    const body = JSON.stringify({ jsonrpc: "2.0", ...message });
    this.process.stdin.write(`Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
  }

  receive(chunk) {
    this.buffer = Buffer.concat([this.buffer, chunk]);
    for (let end; (end = this.buffer.indexOf("\r\n\r\n")) >= 0; ) {
      const length = Number(/content-length: *(\d+)/i.exec(this.buffer.toString("ascii", 0, end))?.[1] ?? 0);
      const start = end + 4;
      if (this.buffer.length < start + length) return;
      const body = this.buffer.toString("utf8", start, start + length);
      this.buffer = this.buffer.subarray(start + length);
      if (body) this.dispatch(JSON.parse(body));
    }
  }

  dispatch({ id, method, params, result, error }) {
    if (method !== undefined) {
      const answer = this.handlers[method]?.(params);
      if (id !== undefined) this.send({ id, result: answer ?? null });
      return;
    }
    const waiting = this.pending.get(id);
    this.pending.delete(id);
    if (error) waiting?.reject(new Error(error.message));
    else waiting?.resolve(result);
  }
}

module.exports = { Connection };
