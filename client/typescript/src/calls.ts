// Turns a generated service definition into promises and async iterators.

import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";

import type { Client, ServiceError } from "@grpc/grpc-js";

import type { Connection } from "./connection.js";
import { ConnectionLost, HermesdError, fromStatus } from "./error.js";

export interface CallOptions {
  /** Cancels the call, which then fails with the signal's reason. */
  signal?: AbortSignal;
}

interface Codec<Message, Given> {
  encode(message: Message): { finish(): Uint8Array };
  decode(bytes: Uint8Array): Message;
  fromPartial(given: Given): Message;
}

/** A request, of which only the fields that all calls share are of interest here. */
type Fields = object & { profile?: string; requestId?: string };

interface MethodDefinition {
  name: string;
  requestType: Codec<Fields, Fields>;
  requestStream: boolean;
  responseType: Codec<unknown, unknown>;
  responseStream: boolean;
}

export interface ServiceDefinition {
  fullName: string;
  methods: Record<string, MethodDefinition>;
}

type Route = MethodDefinition & { path: string };

export const route = ({ fullName }: ServiceDefinition, method: MethodDefinition): Route => ({ ...method, path: `/${fullName}/${method.name}` });

type Requests<R> = Iterable<R> | AsyncIterable<R>;

type Method<M> = M extends { requestType: { fromPartial(given: infer Request): unknown }; responseType: { decode(bytes: Uint8Array): infer Reply } }
  ? M extends { requestStream: true }
    ? (requests: Requests<Request>, options?: CallOptions) => AsyncGenerator<Reply, void>
    : (request?: Request, options?: CallOptions) => M extends { responseStream: true } ? AsyncGenerator<Reply, void> : Promise<Reply>
  : never;

/** The methods of a service: a promise for one reply, an async iterator for a stream of them. */
export type Service<Definition> = Definition extends { methods: infer Methods } ? { [Name in keyof Methods]: Method<Methods[Name]> } : never;

/** The API names its reads with these verbs. Sending one twice does no harm. */
const READ = /^(Get|List|Search|Match|Preview|Export)[A-Z]/;

/** Sends the requests once. Every kind of call looks like this on the wire. */
export async function* exchange(client: Client, method: Route, requests: Requests<Fields>, signal: AbortSignal): AsyncGenerator<unknown, void> {
  signal.throwIfAborted();
  const call = client.makeBidiStreamRequest(
    method.path,
    (request: unknown) => Buffer.from(method.requestType.encode(request as Fields).finish()),
    (bytes) => method.responseType.decode(bytes),
  );
  let failure: { cause: unknown } | undefined;
  const cancel = (cause: unknown): void => {
    failure ??= { cause };
    call.cancel();
  };
  const abort = (): void => {
    cancel(signal.reason);
  };
  signal.addEventListener("abort", abort);
  // A source that fails must cancel the call: ending it would pass for the whole input.
  const source = Readable.from(requests).on("error", cancel);
  source.pipe(call);
  // The iterator of a failed stream drops the replies that it has buffered, so errors are kept from it.
  const replies = new Readable({ objectMode: true, read: () => call.resume() });
  call.on("data", (reply) => replies.push(reply) || call.pause());
  call.on("error", (error: ServiceError) => (failure ??= { cause: fromStatus(error) }));
  call.on("end", () => replies.push(null));
  try {
    yield* replies;
    if (failure) throw failure.cause;
  } finally {
    signal.removeEventListener("abort", abort);
    source.destroy();
    call.cancel();
  }
}

function complete(method: MethodDefinition, given: Fields, profile: string): Fields {
  const request = method.requestType.fromPartial(given);
  if (request.profile === "") request.profile = profile;
  if (request.requestId === "") request.requestId = randomUUID();
  return request;
}

/** Sends one request, and again after a restart of the daemon if that cannot apply it twice. */
async function* send(connection: Connection, method: Route, given: Fields, signal: AbortSignal): AsyncGenerator<unknown, void> {
  const request = complete(method, given, connection.profile);
  const repeatable = READ.test(method.name) || "requestId" in request;
  let patience;
  let lost: ConnectionLost | undefined;
  for (;;) {
    const client = await connection.ready(signal).catch((error: unknown) => {
      // UNREACHABLE would say that nothing was sent.
      throw lost && !signal.aborted ? lost : error;
    });
    let answered = false;
    try {
      for await (const reply of exchange(client, method, [request], signal)) {
        answered = true;
        yield reply;
      }
      return;
    } catch (error) {
      // UNAVAILABLE is the daemon's own word that it is stopping and did nothing.
      const harmless = error instanceof ConnectionLost ? repeatable : error instanceof HermesdError && error.reason === "UNAVAILABLE";
      if (error instanceof ConnectionLost) lost = error;
      patience ??= connection.patience(signal);
      if (answered || !harmless || !(await patience())) throw error;
    }
  }
}

async function* sendMany(connection: Connection, method: Route, given: Requests<Fields>, signal: AbortSignal): AsyncGenerator<unknown, void> {
  async function* completed(): AsyncGenerator<Fields> {
    for await (const request of given) yield complete(method, request, connection.profile);
  }
  yield* exchange(await connection.ready(signal), method, completed(), signal);
}

async function only(replies: AsyncIterable<unknown>): Promise<unknown> {
  for await (const reply of replies) return reply;
  throw new HermesdError("INTERNAL", "the daemon ended the call without a reply");
}

export function bind(connection: Connection, service: ServiceDefinition): object {
  const bound = Object.entries(service.methods).map(([key, definition]) => {
    const method = route(service, definition);
    const invoke = (given: unknown = {}, options: CallOptions = {}): unknown => {
      const signal = connection.until(options.signal);
      if (method.requestStream) return sendMany(connection, method, given as Requests<Fields>, signal);
      const replies = send(connection, method, given as Fields, signal);
      return method.responseStream ? replies : only(replies);
    };
    return [key, invoke] as const;
  });
  return Object.fromEntries(bound);
}
