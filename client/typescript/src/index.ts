// A typed client of hermesd.

import { type Service, type ServiceDefinition, bind } from "./calls.js";
import { type ChangeEvent, type ChangesOptions, changes } from "./changes.js";
import { Connection } from "./connection.js";
import * as api from "./generated/index.hermes.v1.js";
import { Endpoint } from "./locate.js";

export type { CallOptions } from "./calls.js";
export type { ChangeEvent, ChangesOptions } from "./changes.js";
export { HermesdError } from "./error.js";
export * from "./generated/index.hermes.v1.js";

export interface ClientOptions {
  /** A Hermes home. Default: `$HERMES_HOME`, else `~/.hermes`. */
  home?: string;
  /** Default: `$HERMESD_SOCKET`, else the one that the home's daemon has recorded. */
  socket?: string;
  /** The profile of requests that name none. Default: the one that `hermes` would pick. */
  profile?: string;
  /** How long a call waits for a daemon that is starting or restarting. Default: 10,000. */
  waitMs?: number;
}

type Api = typeof api;

/** One property for each service of the API: `sessions`, `cron`, `doctor` and so on. */
type Services = {
  readonly [Name in keyof Api as Api[Name] extends { fullName: string; name: infer Own extends string } ? Uncapitalize<Own> : never]: Service<Api[Name]>;
};

export interface Hermesd extends Services {
  /** The profile of requests that name none. */
  readonly profile: string;
  /** Follows a profile's changes until the signal aborts, the loop is left or the client is closed. */
  changes(options?: ChangesOptions): AsyncGenerator<ChangeEvent, void>;
  /** Ends every call under way. An idle client does not keep the process alive. */
  close(): void;
}

const isService = (value: unknown): value is ServiceDefinition & { name: string } => typeof value === "object" && value !== null && "fullName" in value;

/** Makes a client. It connects at its first call, and again whenever the daemon has restarted. */
export function connect({ home, socket, profile, waitMs = 10_000 }: ClientOptions = {}): Hermesd {
  const endpoint = new Endpoint(home, socket);
  const connection = new Connection(endpoint, { profile: profile ?? endpoint.profile, waitMs });
  const services = Object.values<unknown>(api)
    .filter(isService)
    .map((service) => [service.name.charAt(0).toLowerCase() + service.name.slice(1), bind(connection, service)]);
  return {
    ...(Object.fromEntries(services) as Services),
    profile: connection.profile,
    changes: (options = {}) => changes(connection, options),
    close: () => {
      connection.close();
    },
  };
}
