// The channel to the daemon: made when first needed, and made again when it breaks.

import { spawn } from "node:child_process";
import { once, setMaxListeners } from "node:events";
import { open, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, connectivityState, credentials } from "@grpc/grpc-js";

import { HermesdError } from "./error.js";
import type { Endpoint } from "./locate.js";

const RETRY_MS = 100;
/** A daemon that a service manager starts accepts at once, and answers when it has opened its stores. */
const HANDSHAKE_MS = 30_000;

const CHANNEL_OPTIONS = {
  "grpc.max_receive_message_length": 160 * 2 ** 20,
  // A shared subchannel would carry its backoff over to the next attempt.
  "grpc.use_local_subchannel_pool": 1,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
};

/** Node cannot ask who is at the other end, so the owners of the socket and its folder must do. */
async function isPresent(socket: string): Promise<boolean> {
  const found = await Promise.all([stat(socket), stat(dirname(socket))]).catch(() => undefined);
  const me = process.geteuid?.();
  const stranger = found?.find(({ uid }) => uid !== me && uid !== 0 && me !== 0);
  if (stranger) {
    throw new HermesdError("UNREACHABLE", `${socket} or its folder belongs to uid ${String(stranger.uid)}`, "Run this as the user who owns the Hermes home.");
  }
  return found !== undefined;
}

async function dial(socket: string): Promise<Client | undefined> {
  const client = new Client(`unix:${socket}`, credentials.createInsecure(), CHANNEL_OPTIONS);
  const channel = client.getChannel();
  const deadline = Date.now() + HANDSHAKE_MS;
  for (;;) {
    const state = channel.getConnectivityState(true);
    if (state === connectivityState.READY) return client;
    if (state === connectivityState.TRANSIENT_FAILURE || Date.now() >= deadline) break;
    await new Promise((changed) => {
      channel.watchConnectivityState(state, deadline, changed);
    });
  }
  client.close();
  return undefined;
}

/** Stops waiting when `signal` aborts. The work itself goes on, since other calls may share it. */
function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => {
      reject(signal.reason as Error);
    };
    signal.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => {
      signal.removeEventListener("abort", abort);
    });
  });
}

/** The daemon outlives this process. If two clients start one each, the second exits by itself. */
async function start([program, ...args]: [string, ...string[]], endpoint: Endpoint): Promise<void> {
  const log = await open(endpoint.file("hermesd.log"), "a", 0o600);
  const env = { ...process.env, HERMESD_SOCKET: undefined, NOTIFY_SOCKET: undefined, WATCHDOG_USEC: undefined };
  const daemon = spawn(program, args, { cwd: "/", env, detached: true, stdio: ["ignore", "ignore", log.fd] });
  daemon.unref();
  await once(daemon, "spawn").finally(() => log.close());
}

export interface ConnectionOptions {
  profile: string;
  /** How long a call waits for a daemon to answer. */
  waitMs: number;
}

export class Connection {
  readonly profile: string;
  readonly #endpoint: Endpoint;
  readonly #waitMs: number;
  #client: Client | undefined;
  #dialling: Promise<Client | undefined> | undefined;
  #starting: Promise<void> | undefined;
  readonly #closing = new AbortController();

  constructor(endpoint: Endpoint, { profile, waitMs }: ConnectionOptions) {
    this.#endpoint = endpoint;
    this.profile = profile;
    this.#waitMs = waitMs;
    // Every call under way listens to it.
    setMaxListeners(0, this.#closing.signal);
  }

  /** `signal`, but also aborted by {@link close}. */
  until(signal?: AbortSignal): AbortSignal {
    return signal ? AbortSignal.any([signal, this.#closing.signal]) : this.#closing.signal;
  }

  /** Paces retries: each call of the result pauses, or is false once a call has waited long enough. */
  patience(signal: AbortSignal): () => Promise<boolean> {
    const deadline = performance.now() + this.#waitMs;
    return async () => {
      if (performance.now() >= deadline) return false;
      await sleep(RETRY_MS);
      signal.throwIfAborted();
      return true;
    };
  }

  /** A connected channel. Nothing has been sent if this fails. */
  async ready(signal: AbortSignal, { wait = true } = {}): Promise<Client> {
    const again = this.patience(signal);
    do {
      signal.throwIfAborted();
      if (this.#client?.getChannel().getConnectivityState(false) === connectivityState.READY) return this.#client;
      this.#dialling ??= this.#reconnect().finally(() => (this.#dialling = undefined));
      const client = await unlessAborted(this.#dialling, signal);
      if (client) return client;
      if (wait) await this.#startOnDemand();
    } while (wait && (await again()));
    this.#starting = undefined;
    const remedy = "Start it with `hermesctl daemon start`, or install it with `hermesctl setup`.";
    throw new HermesdError("UNREACHABLE", `hermesd does not answer at ${this.#endpoint.sockets().join(" or ")}`, remedy);
  }

  async #reconnect(): Promise<Client | undefined> {
    this.#client?.close();
    this.#client = undefined;
    for (const socket of this.#endpoint.sockets()) {
      if (await isPresent(socket)) this.#client = await dial(socket);
      if (this.#client) break;
    }
    if (this.#client) this.#starting = undefined;
    if (this.#closing.signal.aborted) this.#client?.close();
    return this.#client;
  }

  async #startOnDemand(): Promise<void> {
    const command = this.#endpoint.commandToStart();
    if (!command) return;
    await (this.#starting ??= start(command, this.#endpoint)).catch((error: unknown) => {
      this.#starting = undefined;
      throw new HermesdError("UNREACHABLE", `${command[0]} did not start: ${String(error)}`, "Run `hermesctl setup` again.");
    });
  }

  close(): void {
    this.#closing.abort(new HermesdError("CLOSED", "the client was closed"));
    this.#client?.close();
  }
}
